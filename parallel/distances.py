"""Squared distances: a fast estimate with an error bound, and a careful form for close calls.

Both take direct differences. A Gram matrix would cancel on models that share a large offset.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fedspec.parallel.averages import sizes
from fedspec.parallel.intrinsics import (
    VECTOR_BYTES,
    add_squared_difference,
    compiled,
    inlined,
    load,
    sum_lanes,
    widen,
    zeros_for,
)
from fedspec.parallel.loading import load_row, new_scratch, stored
from fedspec.parallel.tiles import MAX_JOBS, Tiles
from fedspec.reference.layout import Array

WIDTH = 512
PARTIAL_SUMS = 2**22
"""How many partial sums all the jobs together may hold."""

# Differences outside [1/EDGE, EDGE] are scaled before they are squared, and summed apart.
EDGE, SCALE = 2.0**450, 2.0**600


class Estimate(NamedTuple):
    """Each true distance is within relative·distance + absolute of the estimate.

    An estimate that overflowed is infinite, and the truth is then at least `ceiling`.
    """

    distances: Array
    relative: float
    absolute: float
    ceiling: float


def estimate_distances(tiles: Tiles) -> Estimate:
    """All n × n squared distances, in the clients' own precision. Raises `NotFinite`."""
    jobs = min(MAX_JOBS, max(tiles.tuning.workers, PARTIAL_SUMS // tiles.n**2))
    with np.errstate(over="ignore", invalid="ignore"):
        lower = np.tril(sum(tiles.map(_estimate_kernel, width=WIDTH, most_jobs=jobs)), -1)
    if not np.isfinite(lower).all():
        sizes(tiles)  # Tells a bad client from an overflow.
    distances = (lower + lower.T)[: tiles.n, : tiles.n]
    precision = np.finfo(np.float32 if tiles.cohort.layout.eps > 1e-10 else np.float64)
    width = min(tiles.tuning.tile or WIDTH, tiles.d)
    # One rounding for each term of a lane, and a few for the difference and the sum of the lanes;
    # then those of the float64 sums, both here and in the careful form.
    roundings = width * precision.dtype.itemsize / VECTOR_BYTES + 10
    relative = roundings * float(precision.eps) / 2 + (tiles.d + tiles.n) * 2.0**-52
    absolute = 2 * tiles.d * float(precision.tiny)
    return Estimate(distances, relative, absolute, float(precision.max) / 2)


@compiled
def _estimate_kernel(element: Array, addresses: Array, tiles: Array) -> Array:
    n = addresses.shape[1]
    padded = -(-n // 4) * 4
    scratch = new_scratch(element, padded, tiles)
    lanes = VECTOR_BYTES // scratch.itemsize
    distances = np.zeros((padded, padded))
    for tile in range(len(tiles)):
        tensor, first, count, _ = tiles[tile]
        for client in range(n):
            load_row(element, addresses[tensor, client], first, count, scratch[client])
            for index in range(count, -(-count // lanes) * lanes):
                scratch[client, index] = 0
        add_all_pairs(scratch, n, count, distances)
    return distances


@inlined
def add_all_pairs(scratch: Array, n: int, count: int, distances: Array) -> None:
    """Add a tile's squared differences to the lower triangle. Both are padded to fours."""
    for i in range(0, n, 2):
        for j in range(0, i + 1, 4):
            _add_block(scratch, count, i, j, distances)


@inlined
def _add_block(scratch: Array, count: int, i: int, j: int, distances: Array) -> None:
    """Rows i, i + 1 against rows j … j + 3: eight sums in registers for six loads."""
    stride = scratch.shape[1]
    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zeros_for(scratch)
    for at in range(0, count, VECTOR_BYTES // scratch.itemsize):
        a, b = load(scratch, i * stride + at), load(scratch, (i + 1) * stride + at)
        x = load(scratch, j * stride + at)
        a0, b0 = add_squared_difference(a0, a, x), add_squared_difference(b0, b, x)
        x = load(scratch, (j + 1) * stride + at)
        a1, b1 = add_squared_difference(a1, a, x), add_squared_difference(b1, b, x)
        x = load(scratch, (j + 2) * stride + at)
        a2, b2 = add_squared_difference(a2, a, x), add_squared_difference(b2, b, x)
        x = load(scratch, (j + 3) * stride + at)
        a3, b3 = add_squared_difference(a3, a, x), add_squared_difference(b3, b, x)
    for offset, (upper, lower) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
        distances[i, j + offset] += sum_lanes(upper)
        distances[i + 1, j + offset] += sum_lanes(lower)


def careful_distances(tiles: Tiles, pairs: Array) -> Array:
    """`reference.distances.squared_distance` for each (i, j) in `pairs`, of finite clients."""
    jobs = min(MAX_JOBS, max(8, PARTIAL_SUMS // tiles.n**2))
    sums: Any = sum(tiles.map(_careful_kernel, pairs, width=WIDTH, most_jobs=jobs))
    scale = Fraction(SCALE) ** 2
    return np.array(
        [
            Fraction(middle)
            + (Fraction(big) * scale + Fraction(small) / scale if big or small else 0)
            for small, middle, big in sums.tolist()
        ]
    )


@compiled
def _careful_kernel(element: Array, addresses: Array, tiles: Array, pairs: Array) -> Array:
    sums = np.zeros((len(pairs), 3))
    terms = new_scratch(np.empty(0), 3, tiles)
    for tile in range(len(tiles)):
        tensor, first, count, _ = tiles[tile]
        for index in range(count, terms.shape[1]):
            terms[0, index] = terms[1, index] = terms[2, index] = 0
        for pair in range(len(pairs)):
            a = stored(element, addresses[tensor, pairs[pair, 0]], first, count)
            b = stored(element, addresses[tensor, pairs[pair, 1]], first, count)
            if element.itemsize < 8:
                # Narrower floats cannot leave float64's range.
                for index in range(count):
                    terms[1, index] = np.float64(widen(a[index])) - np.float64(widen(b[index]))
                sums[pair, 1] += sum_of_squares(terms[1], count)
            else:
                _sort_by_range(a, b, terms)
                for band in range(3):
                    sums[pair, band] += sum_of_squares(terms[band], count)
    return sums


@inlined
def _sort_by_range(a: Array, b: Array, terms: Array) -> None:
    for index in range(len(a)):
        x, y = widen(a[index]), widen(b[index])
        small, big = abs(x - y) < 1 / EDGE, abs(x - y) > EDGE
        terms[0, index] = (x - y) * SCALE if small else 0.0
        terms[1, index] = 0.0 if small or big else x - y
        terms[2, index] = x / SCALE - y / SCALE if big else 0.0


@inlined
def sum_of_squares(row: Array, count: int) -> float:
    total = zero = zeros_for(row)
    for at in range(0, count, VECTOR_BYTES // row.itemsize):
        total = add_squared_difference(total, load(row, at), zero)
    return float(sum_lanes(total))
