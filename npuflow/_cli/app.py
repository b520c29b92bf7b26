"""The command line. Each module of `commands` is a command, and imports the rest when it runs."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated

import typer

from npuflow._cli import commands
from pipeline.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _found in iter_modules(commands.__path__):
    app.command(_found.name)(import_module(f"{commands.__name__}.{_found.name}").command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"npuflow {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Export, analyse and compare profiles of Ascend NPUs, with no NPU and no CANN."""
