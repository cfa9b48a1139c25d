"""The primitive behind every mean, plain or of order statistics. It screens as it reads."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from fedspec.parallel.intrinsics import VECTOR_BYTES, compiled, inlined, load, ordered, store
from fedspec.parallel.loading import load_row, new_scratch
from fedspec.parallel.tiles import NotFinite, Tiles
from fedspec.reference.layout import Array
from fedspec.reference.mean import HEADROOM, LARGEST

Rows = Sequence[int] | Array


def average(
    tiles: Tiles, weights: Array, sort: bool = False, dtype: DTypeLike | None = None
) -> tuple[Array, Array]:
    """The weighted mean of the clients, or of each coordinate's sorted values; and their sizes."""
    (mean,), found = _run(tiles, weights[np.newaxis], sort, None, dtype)
    return mean, _finite(found)


def average_of(
    tiles: Tiles, rows: Rows, weights: Array | None = None, dtype: DTypeLike | None = None
) -> Array:
    """The mean of some clients that are known to be finite. It reads no others."""
    weights = np.ones(len(rows)) if weights is None else weights
    (mean,), _ = _run(tiles, weights[np.newaxis], False, rows, dtype)
    return np.asarray(mean)


def average_each(tiles: Tiles, groups: Array) -> Array:
    """The plain mean of each group of finite clients, all in one pass."""
    weights = np.zeros((len(groups), tiles.n))
    np.put_along_axis(weights, groups, 1, axis=1)
    return _run(tiles, weights, False, None, None)[0]


def average_middle(tiles: Tiles, trim: int, dtype: DTypeLike | None = None) -> Array:
    weights = np.zeros(tiles.n)
    weights[trim : tiles.n - trim] = 1
    return average(tiles, weights, trim > 0, dtype)[0]


def sizes(tiles: Tiles) -> Array:
    """Each client's largest magnitude. Raises `NotFinite` unless all are finite."""
    return _finite(_run(tiles, np.zeros((0, tiles.n)), False, None, None)[1])


def _finite(found: Array) -> Array:
    if not np.isfinite(found).all():
        raise NotFinite(found)
    return found


def _run(
    tiles: Tiles, weights: Array, sort: bool, rows: Rows | None, dtype: DTypeLike | None
) -> tuple[Array, Array]:
    """One mean for each row of weights, and the clients' sizes."""
    out = tiles.empty((len(weights), tiles.d), dtype or tiles.dtype)
    arguments = (np.ascontiguousarray(weights, np.float64), weights.sum(axis=1, dtype=float))
    width = sorting_width(weights.shape[1])
    parts = tiles.map(_average_kernel, *arguments, sort, out, width=width, rows=rows)
    with np.errstate(invalid="ignore"):
        return tiles.private(out), np.max(parts, axis=0)


def sorting_width(n: int) -> int:
    """A tile of about 32 kB, which stays in the first-level cache while it is sorted."""
    return max(64, min(512, 8192 // n // 64 * 64))


@compiled
def _average_kernel(
    element: Array,
    addresses: Array,
    tiles: Array,
    weights: Array,
    totals: Array,
    sort: bool,
    out: Array,
) -> Array:
    n = addresses.shape[1]
    scratch = new_scratch(element, n, tiles)
    sums = np.empty(scratch.shape[1])
    size_bits = np.zeros(n, np.int64)
    for tile in range(len(tiles)):
        tensor, first, count, column = tiles[tile]
        for client in range(n):
            bits = load_row(element, addresses[tensor, client], first, count, scratch[client])
            size_bits[client] = max(size_bits[client], bits)
        if sort:
            sort_columns(scratch, count)
        for mean in range(len(out)):
            target = out[mean, column : column + count]
            average_rows(scratch, weights[mean], totals[mean], sums, target)
    if scratch.itemsize == 8:
        return size_bits.view(np.float64)
    return size_bits.astype(np.int32).view(np.float32).astype(np.float64)


@inlined
def sort_columns(scratch: Array, count: int) -> None:
    """Batcher's merge exchange: a fixed run of comparisons, so all columns sort in step."""
    n, stride = scratch.shape
    lanes = VECTOR_BYTES // scratch.itemsize
    top = 1
    while 2 * top < n:
        top *= 2
    bit = top
    while bit:
        limit, wanted, gap = top, 0, bit
        while gap:
            for run in range(wanted, n - gap, 2 * bit):
                for row in range(run, min(run + bit, n - gap)):
                    for low in range(row * stride, row * stride + count, lanes):
                        high = low + gap * stride
                        smaller, larger = ordered(load(scratch, low), load(scratch, high))
                        store(scratch, low, smaller)
                        store(scratch, high, larger)
            limit, wanted, gap = limit // 2, bit, limit - bit
        bit //= 2


@inlined
def average_rows(scratch: Array, weights: Array, total: float, sums: Array, out: Array) -> None:
    """`reference.mean.average`, operation for operation."""
    count = len(out)
    for index in range(count):
        sums[index] = 0.0
    for row in range(len(weights)):
        weight = weights[row]
        if weight != 0:
            for index in range(count):
                sums[index] += weight * scratch[row, index]
    overflow = False
    for index in range(count):
        out[index] = mean = sums[index] / total
        overflow |= not abs(mean) <= LARGEST
    if overflow and scratch.itemsize == 8:
        for index in range(count):
            if not abs(out[index]) <= LARGEST:
                scaled = 0.0
                for row in range(len(weights)):
                    scaled += weights[row] * (scratch[row, index] / HEADROOM)
                out[index] = min(max(scaled / total * HEADROOM, -LARGEST), LARGEST)
