"""Find the pipelines that begin with the same steps, so that those are fitted once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from dask.tokenize import tokenize

from dasksemble._core.outcomes import Outcome
from dasksemble._core.types import Estimator
from dasksemble._learners.inspection import is_frozen, needs_calibration, unfitted_copy
from dasksemble._learners.kernels.linear import is_plain_pipeline
from dasksemble._learners.sample_weights import routes_weights

# One token for each step. Steps with the same name and parameters have the same token.
Tokens: TypeAlias = tuple[str, ...]


def shared_prefixes(learners: Mapping[str, Estimator], outcome: Outcome) -> dict[str, Tokens]:
    """For each pipeline that has any, the most first steps that it has in common with another."""
    pipelines = {name: each for name, each in learners.items() if _can_be_split(each, outcome)}
    if len(pipelines) < 2:
        return {}
    prefixes = {name: _prefixes(pipeline) for name, pipeline in pipelines.items()}
    users = Counter(prefix for own in prefixes.values() for prefix in own)
    longest = {}
    for name, own in prefixes.items():
        shared = [prefix for prefix in own if users[prefix] > 1]
        if shared:
            longest[name] = max(shared, key=len)
    return longest


def _can_be_split(learner: Estimator, outcome: Outcome) -> bool:
    return (
        is_plain_pipeline(learner)
        and not routes_weights(learner)
        and not is_frozen(learner)
        and not needs_calibration(learner, outcome)  # calibration refits the whole pipeline
    )


def _prefixes(pipeline: Estimator) -> list[Tokens]:
    """Its first step, its first two steps, and so on, up to all but the last."""
    tokens = tuple(
        tokenize(name, step if isinstance(step, str | None) else unfitted_copy(step))
        for name, step in pipeline.steps[:-1]
    )
    return [tokens[:length] for length in range(1, len(tokens) + 1)]
