"""Says which steps or time window a run's figures are of."""

from pipeline.chosen import Chosen
from stages.model.messages import say
from stages.model.messages.number_text import ranges_text


def selection_sentences(chosen: Chosen, language: str) -> list[str]:
    """Empty if the run is of the whole capture."""
    sentences = []
    if chosen.steps:
        steps = ranges_text(sorted(set(chosen.steps)))
        sentences.append(say("account.selected.steps", language, steps=steps))
    if chosen.window:
        start, end = chosen.window
        values = {"start": start, "end": end, "length": end - start}
        sentences.append(say("account.selected.window", language, **values))
    return [*sentences, say("account.selected.rest", language)] if sentences else []
