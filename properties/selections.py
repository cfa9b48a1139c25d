"""Which clients a rule may keep: its own choice, and any that rounding cannot tell from it."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations
from math import isqrt
from typing import Any

import numpy as np

from fedspec.reference.exact import eliminate_exact
from fedspec.reference.layout import Array, unpack
from fedspec.reference.numerical import eliminate_numerical
from fedspec.reference.printed import eliminate_printed

Kept = tuple[int, ...]
EXACT_UP_TO = 5000
"""Inputs with more values than this are judged in float64, and the others exactly."""
LEEWAY = 4
"""A residual within this factor of its threshold may count as a pivot or not."""


def selections(operation: str, rows: Array, arguments: dict[str, Any]) -> Iterator[Kept]:
    """Every allowed `kept`. The first is the rule's own, with ties to the lowest position."""
    n = len(rows)
    if operation in ("krum", "multi_krum"):
        m = 1 if operation == "krum" else arguments.get("m", n - arguments["f"])
        scores = true_scores(true_distances(rows), n - arguments["f"] - 2)
        return lowest_sets(scores, m, slack(rows))
    if operation == "bulyan" and arguments["f"]:
        return _repeated_krum(true_distances(rows), arguments["f"], slack(rows))
    if operation == "fedlad":
        return pivot_sets(rows, arguments.get("mode", "numerical"))
    return iter([tuple(np.flatnonzero(arguments.get("weights", [1] * n)).tolist())])


def slack(rows: Array) -> Fraction:
    """The share by which rounding may misrank two sums of squared distances."""
    (n, d), eps = rows.shape, Fraction(unpack(rows)[0].eps)
    # The errors of a long sum mostly cancel, and its worst case would admit any choice.
    return (n + min(d, 32 + isqrt(d)) + 4) * eps


def blocks(rows: Array) -> list[slice]:
    """The coordinates, in runs small enough to be copied."""
    width = max(EXACT_UP_TO, 2**20 // len(rows))
    return [slice(start, start + width) for start in range(0, rows.shape[1], width)]


def true_distances(rows: Array) -> Array:
    """Squared distances, in some unit. Small inputs get one that makes them all whole numbers."""
    if rows.size > EXACT_UP_TO:
        return np.asarray(sum(_float_distances(rows[:, block]) for block in blocks(rows)))
    ratios = [value.as_integer_ratio() for value in rows.ravel().tolist()]
    unit = max(denominator for _, denominator in ratios)
    whole = np.array([top * (unit // bottom) for top, bottom in ratios], object).reshape(rows.shape)
    differences = whole[:, np.newaxis] - whole
    return np.asarray((differences * differences).sum(axis=2))


def _float_distances(rows: Array) -> Array:
    wide, distances = rows.astype(np.float64), np.zeros((len(rows), len(rows)))
    for own in range(1, len(rows)):
        differences = wide[:own] - wide[own]
        distances[own, :own] = np.einsum("ij,ij->i", differences, differences)
    return distances + distances.T


def true_scores(distances: Array, neighbours: int) -> list[Any]:
    return [sum(sorted(row)[1 : neighbours + 1]) for row in distances.tolist()]


def lowest_sets(scores: Sequence[Any], m: int, slack: Fraction) -> Iterator[Kept]:
    """Each set of m positions that leaves out no score lower than its own by more than `slack`."""
    ranking = sorted(range(len(scores)), key=scores.__getitem__)
    last = scores[ranking[m - 1]]
    sure = [at for at in ranking if scores[at] * (1 + slack) < last]
    close = [at for at in ranking[len(sure) :] if scores[at] <= last * (1 + slack)]
    for chosen in combinations(close, m - len(sure)):
        yield tuple(sorted([*sure, *chosen]))


def _repeated_krum(distances: Array, f: int, slack: Fraction) -> Iterator[Kept]:
    everyone, seen = range(len(distances)), set[Kept]()

    def pick(remaining: Kept) -> Iterator[Kept]:
        if remaining in seen:
            return
        seen.add(remaining)
        if len(remaining) == 2 * f:
            yield tuple(at for at in everyone if at not in remaining)
            return
        among = distances[np.ix_(remaining, remaining)]
        for (winner,) in lowest_sets(true_scores(among, max(1, len(among) - f - 2)), 1, slack):
            yield from pick(remaining[:winner] + remaining[winner + 1 :])

    return pick(tuple(everyone))


def pivot_sets(rows: Array, mode: str) -> Iterator[Kept]:
    """The reference's pivots, then those under a stricter and a laxer threshold."""
    eps, sizes = unpack(rows)[0].eps, np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if mode != "printed" and rows.size > EXACT_UP_TO:
        # Clients that are independent in some coordinates are independent in all.
        sample = rows[:, :: max(1, rows.shape[1] // (8 * len(rows)))]
        if len(eliminate_numerical(sample.T, eps, sizes, LEEWAY).columns) == len(rows):
            yield tuple(range(len(rows)))
            return
    if mode == "numerical":
        for leeway in (1, 1 / LEEWAY, LEEWAY):
            yield tuple(eliminate_numerical(rows.T, eps, sizes, leeway).columns)
    else:
        yield tuple((eliminate_exact if mode == "exact" else eliminate_printed)(rows.T).columns)
