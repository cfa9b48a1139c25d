"""Hypothesis strategies for clients and for the rules' arguments."""

from itertools import pairwise
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedspec.reference.layout import Array
from fedspec.reference.registry import RULES
from fedspec.reference.rref import MODES

DTYPES: st.SearchStrategy[np.dtype[Any]] = st.sampled_from(["f4", "f8", "f2"]).map(np.dtype)
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
Shape = tuple[int, int]


def shapes(least: int = 1) -> st.SearchStrategy[Shape]:
    return st.tuples(st.integers(least, 11), st.one_of(st.integers(1, 7), st.integers(8, 24)))


def fewest_clients(operation: str) -> int:
    bound = RULES[operation].bound if operation in RULES else None
    return bound.spare if bound else 1


def any_floats(shape: Shape, dtype: np.dtype[Any]) -> st.SearchStrategy[Array]:
    """Every finite value of the dtype, with Hypothesis's taste for extremes and repeats."""
    return arrays(dtype, shape, elements={"allow_nan": False, "allow_infinity": False})


@st.composite
def whole_numbers(draw: st.DrawFn, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Values on which sums and distances are exact, and ties are common."""
    largest = draw(st.sampled_from([1, 3, 60]))
    return draw(GENERATORS).integers(-largest, largest + 1, shape).astype(dtype)


@st.composite
def trained(draw: st.DrawFn, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A common model, plus a small step of each client's own."""
    generator, step = draw(GENERATORS), draw(st.sampled_from([1.0, 1e-1, 1e-3]))
    return (generator.normal(size=shape[1]) + step * generator.normal(size=shape)).astype(dtype)


@st.composite
def extreme(draw: st.DrawFn, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Ordinary, tiny or huge clients, some of them replaced by the largest values there are."""
    limits, generator = np.finfo(dtype), draw(GENERATORS)
    scale = draw(st.sampled_from([1.0, float(limits.tiny), float(limits.max)]))
    rows = scale * generator.uniform(-1, 1, shape)
    for row in draw(st.sets(st.integers(0, shape[0] - 1), max_size=3)):
        rows[row] = float(limits.max) * generator.choice([-1, 1], shape[1])
    return rows.astype(dtype)


@st.composite
def clients(draw: st.DrawFn, least: int = 1) -> Array:
    """A finite (n, d) array from any of the families above, sometimes with copies in it."""
    family = draw(st.sampled_from([whole_numbers, trained, extreme, any_floats]))
    rows: Array = draw(family(draw(shapes(least)), draw(DTYPES)))
    positions = st.integers(0, len(rows) - 1)
    for target, source in draw(st.lists(st.tuples(positions, positions), max_size=2)):
        rows[target] = rows[source]
    return rows


@st.composite
def arguments(draw: st.DrawFn, operation: str, n: int) -> dict[str, Any]:
    """Valid arguments of a rule for n clients."""
    rule, chosen = RULES[operation], dict[str, Any]()
    if rule.bound:
        largest = rule.bound.largest_f(n)
        chosen["f"] = largest - draw(st.integers(0, largest))
    if operation == "multi_krum" and draw(st.booleans()):
        chosen["m"] = draw(st.integers(1, n))
    if operation == "fedlad":
        chosen["mode"] = draw(st.sampled_from(MODES[:2]))
    if rule.weighted and draw(st.booleans()):
        counts = draw(st.lists(st.integers(0, 1000), min_size=n, max_size=n))
        counts[draw(st.integers(0, n - 1))] += 1
        unit = draw(st.sampled_from([1, 0.1, 1e305, 1e-305]))
        chosen["weights"] = [count * unit for count in counts]
    return chosen


@st.composite
def as_tensors(draw: st.DrawFn, rows: Array) -> list[list[Array]]:
    """Each row cut at the same places into tensors of assorted shapes, some of them empty."""
    d = rows.shape[1]
    cuts = [0, *sorted(draw(st.lists(st.integers(0, d), max_size=3))), d]
    shapes_ = [
        draw(st.sampled_from([(size,), (1, size), *([(2, size // 2)] if size % 2 == 0 else [])]))
        for size in np.diff(cuts)
    ]
    pieces = list(zip(pairwise(cuts), shapes_, strict=True))
    order = draw(st.sampled_from("CF"))
    return [
        [np.array(row[a:b].reshape(shape), order=order) for (a, b), shape in pieces]  # type: ignore[call-overload]
        for row in rows
    ]
