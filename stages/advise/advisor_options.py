"""The advisor's options, with a key under `rules` for every rule that is installed or named."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, create_model

from pipeline.options import ExtensibleOptions, Options
from stages.advise.catalogue import RULES, ids_of, summary_of
from stages.advise.rule import Rule, RuleOptions


def _switchable(name: str, model: type[Options]) -> type[Options]:
    """The rule's options model, extended with `enabled` if it lacks that field."""
    if model is Options or issubclass(model, RuleOptions):
        return RuleOptions if model is Options else model
    made = create_model(f"Rule_{name}", __base__=(model, RuleOptions), __module__=__name__)
    # Options travel to workers by pickle, which finds a class by its module and name.
    globals()[made.__name__] = made
    return made  # type: ignore[return-value]


def _field(name: str, rule: Rule, key: str | None = None) -> Any:
    """`key` is what a config writes, if that is not the rule's id."""
    return _switchable(name, rule.options), Field(
        default_factory=dict, validate_default=True, description=summary_of(rule), alias=key
    )


if TYPE_CHECKING:
    Rules = Options
else:
    Rules = create_model(
        "Rules",
        __base__=Options,
        __module__=__name__,
        **{name: _field(name, rule) for name, rule in RULES.items()},
    )


class _NamedRule(NamedTuple):
    rule: Rule
    reference: str
    field: str
    """Of its options. The id could be a name that pydantic keeps for itself, such as `copy`."""


class _WithNamedRules(Rules):
    model_config = ConfigDict(serialize_by_alias=True)


class AdvisorOptions(ExtensibleOptions):
    named: ClassVar[Mapping[str, _NamedRule]] = {}
    """The rules that the config names by file or module, by id."""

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

    @classmethod
    def extended(cls, named: Mapping[str, Any]) -> type[Options]:
        own = {
            name: _NamedRule(named[reference], reference, f"named_{name}")
            for reference, name in ids_of(named).items()
        }
        fields = {one.field: _field(name, one.rule, one.reference) for name, one in own.items()}
        rules = create_model("Rules", __base__=_WithNamedRules, **fields)
        model = create_model(cls.__name__, __base__=cls, rules=(rules, ...))
        model.named = own
        return model

    def all_rules(self) -> dict[str, Rule]:
        """By id, with those that are switched off."""
        return RULES | {name: one.rule for name, one in self.named.items()}

    def key_of(self, rule: str) -> str:
        """The rule's key under `rules`."""
        return self.named[rule].reference if rule in self.named else rule

    def of(self, rule: str) -> Any:
        return getattr(self.rules, self.named[rule].field if rule in self.named else rule)

    def enabled(self) -> dict[str, Rule]:
        return {name: rule for name, rule in self.all_rules().items() if self.of(name).enabled}
