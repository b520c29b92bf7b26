"""`npuflow export`."""

from npuflow._cli.arguments import Output, Profiles, Settings, preset, run_and_exit


def command(paths: Profiles, output: Output, settings: Settings = None) -> None:
    """Write the op summary and the statistics as CSV and Parquet."""
    run_and_exit(preset("export"), paths, output, settings)
