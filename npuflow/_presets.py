"""The configs that come with npuflow, which can be given by name wherever a config file can."""

import os
from pathlib import Path
from typing import Literal

from pipeline.errors import ConfigError, suggest

VendorForm = Literal["text", "database", "both"]


def presets() -> dict[str, Path]:
    """The files by name: inside the package if it is installed, else in the clone's configs/."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def preset(name: str) -> Path:
    if name not in (known := presets()):
        raise ConfigError(f"there is no preset '{name}'. {suggest(name, known)}")
    return known[name]


def config_file(given: str) -> Path:
    """The file that a user means: the one at this path, or else the preset with this name."""
    path, known = Path(given), presets()
    exists = os.path.lexists(given)
    # A folder is no config, and an output folder may well be called `analyze`.
    if given in known and (not exists or os.path.isdir(given)):  # noqa: PTH112
        return known[given]
    if not exists and (path.stem in known or given == path.stem):
        raise ConfigError(
            f"{given}: cannot be read: there is no such file, and no preset has that name. "
            + suggest(path.stem, known)
        )
    return path


def vendor_layout_settings(vendor_layout: bool, form: VendorForm | None) -> dict[str, object]:
    """What the two options of `export` change in its preset. A form implies the layout."""
    return {"vendor_layout.form": form or "both"} if vendor_layout or form else {}
