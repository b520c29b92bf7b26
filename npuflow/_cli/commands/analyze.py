"""`npuflow analyze`."""

from npuflow._cli.arguments import Output, Profiles, Settings, run_and_exit
from npuflow._presets import preset


def command(paths: Profiles, output: Output, settings: Settings = None) -> None:
    """Break the step down, advise, find stragglers and write a report."""
    run_and_exit(preset("analyze"), paths, output, settings)
