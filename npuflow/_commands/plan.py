"""`npuflow plan`."""

from npuflow._arguments import ConfigFile, Inputs, OptionalOutput, Settings


def command(
    config: ConfigFile,
    inputs: Inputs = None,
    output: OptionalOutput = None,
    settings: Settings = None,
) -> None:
    """Check a config, and show its profiles, stages and graph. Nothing is written."""
    from npuflow._plan_text import show_plan
    from pipeline.config_file import load_config
    from pipeline.discovery import discover
    from pipeline.planner import Plan
    from pipeline.problems import Problems
    from stages.sources.find import find_profiles

    loaded = load_config(config, input=inputs, output=output, settings=settings or ())
    plan, problems = Plan(loaded), Problems()
    profiles = discover(loaded, find_profiles, problems) if loaded.input else []
    show_plan(plan, profiles, problems.listed())
