"""`npuflow compare`. Each flag of `msprof-analyze compare` is accepted too."""

import ast
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from npuflow._cli.arguments import Settings, path, path_option, run_and_exit
from npuflow._presets import preset
from pipeline.errors import ConfigError


def _option(name: str, text: str, **more: Any) -> Any:
    """An option that is accepted with hyphens, and with underscores as the vendor spells it."""
    spellings = dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"])
    return typer.Option(*spellings, help=text, **more)


def _only(name: str, what: str) -> Any:
    return _option(f"enable-{name}-compare", f"Compare {what}. With no such flag, everything is.")


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="BASE OTHER", parser=path, help="Each a profile, or a folder that holds some."
        ),
    ] = None,
    output: Annotated[
        Path | None, path_option("-o", "--output", "--output_path", text="The output folder.")
    ] = None,
    base: Annotated[
        Path | None, path_option("-bp", "--benchmark_profiling_path", text="BASE, as a flag.")
    ] = None,
    other: Annotated[
        Path | None, path_option("-d", "--profiling_path", text="OTHER, as a flag.")
    ] = None,
    base_step: Annotated[int | None, _option("base-step", "Only this step of BASE.")] = None,
    comparison_step: Annotated[
        int | None, _option("comparison-step", "Only this step of OTHER.")
    ] = None,
    fail_over: Annotated[
        str | None,
        _option("fail-over", "Exit with 4 if the gate's time grew by more.", metavar="N%"),
    ] = None,
    gate: Annotated[
        Literal["step", "kernels"] | None,
        _option("gate", "What --fail-over holds: the step time (default) or the kernel time."),
    ] = None,
    use_input_shape: Annotated[
        bool, _option("use-input-shape", "Pair ops only if their input shapes agree.")
    ] = False,
    op_name_map: Annotated[
        str | None, _option("op-name-map", "Rename ops before matching: \"{'old': 'new'}\".")
    ] = None,
    max_kernel_num: Annotated[
        int | None, _option("max-kernel-num", "Pair the children of ops with more kernels.")
    ] = None,
    overall: Annotated[bool, _only("profiling", "the parts of the step")] = False,
    operators: Annotated[bool, _only("operator", "operators and modules")] = False,
    memory: Annotated[bool, _only("memory", "the memory of operators")] = False,
    communication: Annotated[bool, _only("communication", "collectives")] = False,
    api: Annotated[bool, _only("api", "host calls")] = False,
    kernels: Annotated[bool, _only("kernel", "kernels")] = False,
    use_kernel_type: Annotated[
        bool, _option("use-kernel-type", "Do not compare kernels by shape.")
    ] = False,
    disable_module: Annotated[bool, _option("disable-module", "Do not compare modules.")] = False,
    disable_details: Annotated[
        bool, _option("disable-details", "Do not pair operators one by one.")
    ] = False,
    # These change nothing: launches are found by correlation id, and no file is refused for its
    # owner or size.
    gpu_flow_cat: Annotated[str | None, _option("gpu-flow-cat", "", hidden=True)] = None,
    force: Annotated[bool, _option("force", "", hidden=True)] = False,
    debug: Annotated[bool, _option("debug", "", hidden=True)] = False,
    settings: Settings = None,
) -> None:
    """Explain why one run is slower than another."""
    sides = _sides(paths or [], base, other)
    if output is None:
        raise ConfigError("compare: no output folder is given. Pass -o DIR.")
    enabled = {
        **dict.fromkeys(["overall", "waterfall"], overall),
        **dict.fromkeys(["kernels", "kernel_cores", "kernel_shapes"], kernels),
        **dict.fromkeys(["operators", "modules"], operators),
        "operator_pairs": operators or memory,
        "api": api,
        **dict.fromkeys(["collectives", "transfers", "groups"], communication),
        "memory": memory,
    }
    disabled = {
        "kernel_shapes": use_kernel_type,
        "modules": disable_module,
        "operator_pairs": disable_details,
    }
    chosen = [kind for kind, on in enabled.items() if on] or list(enabled)
    options = {
        "kinds": [kind for kind in chosen if not disabled.get(kind)],
        "base_step": base_step,
        "comparison_step": comparison_step,
        "fail_over": fail_over,
        "gate": gate,
        "use_input_shape": use_input_shape,
        "op_name_map": None if op_name_map is None else _name_map(op_name_map),
        "max_kernel_num": max_kernel_num,
    }
    overrides = {f"compare.{key}": value for key, value in options.items() if value is not None}
    run_and_exit(preset("compare"), sides, output, settings, overrides)


def _sides(paths: list[Path], base: Path | None, other: Path | None) -> dict[str, Path]:
    flagged = {"base": base, "other": other}
    missing = [side for side, one in flagged.items() if one is None]
    if len(paths) != len(missing):
        raise ConfigError(
            f"compare: takes two paths, BASE and OTHER, not {len(paths) + 2 - len(missing)}. "
            "For a side of several profiles, give their folder or a glob in quotes."
        )
    given = {side: one for side, one in flagged.items() if one is not None}
    return given | dict(zip(missing, paths, strict=True))


def _name_map(text: str) -> object:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError) as error:
        raise ConfigError(
            f"--op-name-map {text[:80]}: is not a dict of names. Quote it whole, as in "
            "\"{'Optimizer.step#SGD.step': 'Optimizer.step#NpuFusedSGD.step'}\"."
        ) from error
