"""`npuflow plan`."""

from npuflow._cli.arguments import ConfigFile, Inputs, OptionalOutput, Settings


def command(
    config: ConfigFile,
    inputs: Inputs = None,
    output: OptionalOutput = None,
    settings: Settings = None,
) -> None:
    """Check a config, and show its profiles, stages and graph. Nothing is written."""
    from npuflow._cli.plan_text import show_plan
    from pipeline.config.loading import load_config
    from pipeline.plan.discovery import discover
    from pipeline.plan.planner import Plan
    from pipeline.problems import Problems
    from stages.sources.find import find_profiles

    loaded = load_config(config, input=inputs, output=output, settings=settings or ())
    plan, problems = Plan(loaded), Problems()
    profiles = discover(loaded, find_profiles, problems) if loaded.input else []
    show_plan(plan, profiles, problems.listed())
