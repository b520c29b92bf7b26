"""The advisor's options, with a key under `rules` for every rule that is installed."""

from typing import TYPE_CHECKING, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, create_model

from pipeline.stage import Options
from stages.advise.catalogue import RULES, summary_of
from stages.advise.rule import RuleOptions


def _switchable(name: str, model: type[Options]) -> type[Options]:
    """The rule's options model, extended with `enabled` if it lacks that field."""
    if model is Options or issubclass(model, RuleOptions):
        return RuleOptions if model is Options else model
    made = create_model(f"Rule_{name}", __base__=(model, RuleOptions), __module__=__name__)
    # Options travel to workers by pickle, which finds a class by its module and name.
    globals()[made.__name__] = made
    return made  # type: ignore[return-value]


def _field(name: str) -> Any:
    model = _switchable(name, RULES[name].options)
    return model, Field(default_factory=dict, validate_default=True, description=summary_of(name))


if TYPE_CHECKING:
    Rules = Options
else:
    Rules = create_model(
        "Rules", __base__=Options, __module__=__name__, **{name: _field(name) for name in RULES}
    )


class AdvisorOptions(Options):
    rules: Rules = Field(
        default_factory=Rules, description="Each rule's thresholds, and `enabled`, by its id."
    )
    instances: NonNegativeInt = Field(10, description="Instances kept as a finding's evidence.")
    shown: NonNegativeInt = Field(5, description="Findings shown in the terminal.")
    saturated_percent: NonNegativeFloat = Field(
        90, description="A sampled CPU or network port that is this busy is saturated."
    )
    blocked_percent: NonNegativeFloat = Field(
        50, description="A process whose busiest CPU is less busy was waiting, and not running."
    )
    disk_wait_percent: NonNegativeFloat = Field(
        20, description="A process that waits for the disk this much is held up by it."
    )

    def of(self, rule: str) -> Any:
        return getattr(self.rules, rule)

    def enabled(self) -> list[str]:
        return [name for name in RULES if self.of(name).enabled]
