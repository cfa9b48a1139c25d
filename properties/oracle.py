"""The rules' answers in exact arithmetic, and how far rounding may move them.

Nothing here calls the reference's rules, so the reference is judged like any other subject.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fedspec.properties.law import require
from fedspec.reference.exact import as_fractions
from fedspec.reference.layout import Array


class Truth(NamedTuple):
    value: Array
    allowance: Array


def true_value(
    operation: str, rows: Array, arguments: dict[str, Any], kept: Sequence[int]
) -> Truth:
    """The mean of the values that a rule retains, given which clients it kept.

    The allowance comes from those values alone, so a discarded 1e30 widens nothing.
    """
    if operation in ("median", "trimmed_mean"):
        trim = arguments.get("f", (len(rows) - 1) // 2)
        retained = np.sort(rows, axis=0)[trim : len(rows) - trim]
    else:
        retained = rows[list(kept)] if kept else np.zeros_like(rows[:1])
    weights = [Fraction(1)] * len(retained)
    if "weights" in arguments:
        weights = [Fraction(arguments["weights"][position]) for position in kept]
    shares, terms = np.array(weights) / sum(weights), as_fractions(retained)
    limits = np.finfo(rows.dtype)
    rounding = Fraction(float(limits.eps)) * (shares @ abs(terms))
    underflow = Fraction(float(limits.smallest_subnormal))
    # A lone value must come back exactly, unless it was multiplied by a weight and divided again.
    roundings = len(retained) - 1 + ("weights" in arguments)
    return Truth(shares @ terms, roundings * (rounding + underflow))


def require_near(value: Array, truth: Truth) -> None:
    require(np.shape(value) == truth.value.shape, f"The value has shape {np.shape(value)}.")
    require(np.isfinite(value).all(), f"The value {value} is not finite.")
    errors = abs(as_fractions(value[np.newaxis])[0] - truth.value)
    for at in np.flatnonzero(errors > truth.allowance):
        right, allowed = float(truth.value[at]), float(truth.allowance[at])
        require(False, f"Coordinate {at} is {value[at]!s}, not {right} ± {allowed:.2g}.")


def true_distances(rows: Array) -> Array:
    """Squared distances, in a unit that makes them all whole numbers."""
    exact = as_fractions(rows)
    denominator = max(value.denominator for value in exact.flat)
    whole = np.array([[int(value * denominator) for value in row] for row in exact], dtype=object)
    differences = whole[:, np.newaxis] - whole
    return np.asarray((differences * differences).sum(axis=2))


def true_scores(rows: Array, f: int) -> list[int]:
    distances = true_distances(rows)
    others = [sorted(np.delete(row, own)) for own, row in enumerate(distances)]
    return [sum(nearest[: len(rows) - f - 2]) for nearest in others]


def require_lowest_scores(rows: Array, f: int, m: int, kept: Sequence[int]) -> None:
    """Any m clients will do whose scores are the lowest up to the rounding of a float sum."""
    require(len(kept) == m, f"Kept {kept}, not {m} clients.")
    scores = true_scores(rows, f)
    eps = min(float(np.finfo(rows.dtype).eps), float(np.finfo(np.float32).eps))
    floor = max(scores[position] for position in kept) / (1 + sum(rows.shape) * Fraction(eps))
    passed_over = [at for at, score in enumerate(scores) if at not in kept and score < floor]
    require(not passed_over, f"Kept {kept}, though clients {passed_over} score lower.")
