"""`npuflow presets`."""

from typing import Annotated

import typer

from npuflow._presets import preset, presets


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Print this one, to save as a config of your own."),
    ] = None,
) -> None:
    """List the configs that come with npuflow, or print one."""
    if name is not None:
        print(preset(name).read_text(encoding="utf-8"), end="")
        return
    known = presets()
    width = max(map(len, known))
    for one, path in known.items():
        opening_comment = path.read_text(encoding="utf-8").partition("\n")[0]
        print(f"{one:{width}}  {opening_comment.removeprefix('# ')}")
