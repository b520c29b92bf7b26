"""`npuflow run`."""

from npuflow._arguments import ConfigFile, Inputs, OptionalOutput, Settings, run_and_exit


def command(
    config: ConfigFile,
    inputs: Inputs = None,
    output: OptionalOutput = None,
    settings: Settings = None,
) -> None:
    """Run a config."""
    run_and_exit(config, inputs, output, settings)
