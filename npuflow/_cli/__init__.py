"""The entry point of the command."""

from npuflow._cli.process import as_command
from npuflow._cli.streams import open_closed_streams, printing


def main() -> None:
    open_closed_streams()
    with as_command(), printing():
        from npuflow._cli.app import app  # here, so that an early Ctrl-C gets no traceback

        app(prog_name="npuflow")
