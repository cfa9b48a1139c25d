"""Any registered rule, of any implementation, as a defence in a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

from fedspec.reference.cohort import too_few_survivors
from fedspec.reference.defence import Context, Defence, Reply, State
from fedspec.reference.registry import Rule
from fedspec.reference.result import Result

MAX_COUNT = 2**53


@dataclass(frozen=True)
class RuleDefence(Defence):
    """A rule that remembers nothing. Only a weighted one reads the clients' sample counts.

    Example:
        >>> import numpy as np
        >>> from fedspec import reference
        >>> from fedspec.reference.registry import RULES
        >>> replies = [Reply("a", [0.0], 1), Reply("b", [4.0], 3), Reply("c", [9.0], -5)]
        >>> context = Context(model=[1.0], generator=np.random.default_rng(0))
        >>> result, _ = RuleDefence(reference, RULES["mean"]).aggregate(None, replies, context)
        >>> result.value, result.rejected
        (array([3.]), {2: 'reports -5 examples'})
    """

    implementation: Any
    rule: Rule
    f: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)

    def aggregate(
        self, state: State, replies: Sequence[Reply], context: Context
    ) -> tuple[Result, State]:
        function = getattr(self.implementation, self.rule.name)
        models = [reply.model for reply in replies]
        arguments = {"like": context.model, **self.options}
        if not self.rule.weighted:
            return function(models, **arguments, **{"f": self.f} if self.rule.bound else {}), state
        counts, rejected = reported_weights(replies)
        result = function(models, counts, **arguments)
        rejected = dict(sorted((rejected | result.rejected).items()))
        kept = [float(counts[position]) for position in result.kept]
        return replace(result, rejected=rejected, weights=shares(kept)), state


def shares(weights: Sequence[float]) -> tuple[float, ...]:
    total = sum(weights)
    return tuple(float(weight / total) for weight in weights)


def reported_weights(replies: Sequence[Reply]) -> tuple[list[float], dict[int, str]]:
    """The clients' counts. A bad one is the client's fault, so it becomes 0 and raises nothing."""
    rejected = {
        position: f"reports {reply.count!r} examples"
        for position, reply in enumerate(replies)
        if not isinstance(reply.count, Real) or reply.count <= 0 or not reply.count < MAX_COUNT
    }
    if rejected and len(rejected) == len(replies):
        raise too_few_survivors(rejected, "the mean needs one")
    return [0 if at in rejected else reply.count for at, reply in enumerate(replies)], rejected
