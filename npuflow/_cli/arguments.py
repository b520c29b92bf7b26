"""What several commands share: their arguments, the presets, and the one way to start a run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from npuflow._presets import config_file
from pipeline.urls import refuse_url


def path(text: str) -> Path:
    """Parse a path argument. Refuses an empty one, which `Path` would read as `.`."""
    if not text:
        raise typer.BadParameter("the path is empty. Write . for the working directory.")
    return Path(text)


def _output_path(text: str) -> Path:
    refuse_url(text, Path(), "--output")
    return path(text)


def path_option(*flags: str, text: str, metavar: str = "PATH") -> object:
    parser = _output_path if "--output" in flags else path
    return typer.Option(*flags, metavar=metavar, parser=parser, help=text)


def number_option(*flags: str, text: str, least: int = 1) -> object:
    return typer.Option(*flags, min=least, metavar="N", help=text, show_default=False)


def _config(text: str) -> Path:
    return config_file(text) if text else path(text)


ConfigFile = Annotated[
    Path,
    typer.Argument(metavar="CONFIG", parser=_config, help="A YAML config, or a preset's name."),
]
Profiles = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", parser=path, help="Profiles, or folders that hold some."),
]
Inputs = Annotated[
    list[Path] | None,
    path_option("-i", "--input", text="Replaces the config's input. Can be repeated."),
]
_output = partial(path_option, "-o", "--output", metavar="DIR")
Output = Annotated[Path, _output(text="The output folder.")]
OptionalOutput = Annotated[Path | None, _output(text="Replaces the config's output folder.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY.PATH=VALUE", help="Change one key of the config. Can be repeated."
    ),
]


def run_and_exit(
    config: Path,
    input: object,
    output: Path | None,
    settings: Sequence[str] | None,
    overrides: Mapping[str, object] | None = None,
    shard: str | None = None,
) -> NoReturn:
    from npuflow._cli.console import show_summary, watching
    from npuflow._cli.process import resumable
    from pipeline.config.loading import load_config
    from pipeline.execute.early_worker import early_worker
    from pipeline.execute.thread_pools import size_thread_pools
    from pipeline.plan.shard import Shard

    share = None if shard is None else Shard.parse(shard)
    loaded = load_config(
        config, input=input, output=output, settings=settings or (), overrides=overrides
    )
    size_thread_pools(loaded.executor.threads)
    with early_worker(loaded):
        from pipeline.execute import runner
        from stages.sources.find import find_profiles

        with resumable(loaded.output), watching() as watcher:
            finished = runner.run(loaded, find_profiles, watcher, share)
    with suppress(BrokenPipeError):  # the reader has left, and the exit code still counts
        show_summary(finished, loaded.language)
    raise typer.Exit(finished.exit_code)
