"""`npuflow run`."""

from typing import Annotated

import typer

from npuflow._cli.arguments import ConfigFile, Inputs, OptionalOutput, Settings, run_and_exit


def command(
    config: ConfigFile,
    inputs: Inputs = None,
    output: OptionalOutput = None,
    settings: Settings = None,
    shard: Annotated[
        str | None,
        typer.Option(
            metavar="I/N",
            help="Do only share I (from 0) of N of the profiles. A plain run then finishes.",
        ),
    ] = None,
) -> None:
    """Run a config."""
    run_and_exit(config, inputs, output, settings, shard=shard)
