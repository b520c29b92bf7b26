"""Continuous batching: which requests each step works on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stages.simulate.serving.serving_job import ServingJob


class Batch(NamedTuple):
    prompts: int
    """How many requests read their prompt, or a chunk of it."""
    prompt_tokens: int
    decodes: int
    """How many requests make one token."""
    has_changed: bool
    """Whether a request has joined or left since the last step."""
    is_greedy: bool

    @property
    def phase(self) -> str:
        return "decode" if not self.prompts else "mixed" if self.decodes else "prefill"


@dataclass
class _Request:
    prompt_left: int
    output_left: int
    is_greedy: bool


def batches(job: ServingJob) -> list[Batch]:
    """The server is never without a request, and it begins with some that already decode."""
    rng = np.random.default_rng([job.seed, 2])

    def request(is_new: bool) -> _Request:
        prompt = int(rng.integers(64, 2048)) * is_new
        return _Request(prompt, int(rng.integers(4, 48)), bool(rng.random() < 0.8))

    running = [request(False) for _ in range(rng.integers(job.max_requests))]
    found, has_left = [], False
    for _ in range(job.steps):
        joining = min(max(rng.poisson(job.arrivals), not running), job.max_requests - len(running))
        running += [request(True) for _ in range(joining)]
        reading = [one for one in running if one.prompt_left]
        decoding = [one for one in running if not one.prompt_left]
        if reading and not job.chunk_tokens:
            decoding = []
        budget = job.chunk_tokens or sum(one.prompt_left for one in reading)
        chunks: list[int] = []
        for one in reading:
            if chunk := min(one.prompt_left, budget - sum(chunks)):
                one.prompt_left -= chunk
                chunks.append(chunk)
        for one in decoding:
            one.output_left -= 1
        is_greedy = all(one.is_greedy for one in running)
        found.append(
            Batch(len(chunks), sum(chunks), len(decoding), bool(joining) or has_left, is_greedy)
        )
        has_left = any(not one.output_left for one in running)
        running = [one for one in running if one.output_left]
    return found
