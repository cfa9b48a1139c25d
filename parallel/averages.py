"""The primitive behind every mean, plain or of order statistics. It screens as it reads."""

from collections.abc import Sequence

import numpy as np

from fedspec.parallel.intrinsics import VECTOR_BYTES, compiled, inlined, load, ordered, store
from fedspec.parallel.loading import load_row, new_scratch
from fedspec.parallel.tiles import NotFinite, Tiles
from fedspec.reference.layout import Array
from fedspec.reference.mean import HEADROOM, LARGEST


def average(tiles: Tiles, weights: Array, sort: bool = False) -> tuple[Array, Array]:
    """The weighted mean of the clients, or of each coordinate's sorted values; and their sizes."""
    out = tiles.empty(tiles.d, tiles.dtype)
    found = _run(tiles, weights, sort, out)
    if not np.isfinite(found).all():
        raise NotFinite(found)
    return tiles.private(out), found


def average_of(tiles: Tiles, rows: Sequence[int] | Array) -> Array:
    """The plain mean of some clients that are known to be finite. It reads no others."""
    out = tiles.empty(tiles.d, tiles.dtype)
    _run(tiles, np.ones(len(rows)), False, out, rows)
    return tiles.private(out)


def average_middle(tiles: Tiles, trim: int) -> Array:
    weights = np.zeros(tiles.n)
    weights[trim : tiles.n - trim] = 1
    return average(tiles, weights, sort=trim > 0)[0]


def sizes(tiles: Tiles) -> Array:
    """Each client's largest magnitude. Raises `NotFinite` unless all are finite."""
    found = _run(tiles, np.zeros(tiles.n), False, np.empty(0, tiles.dtype))
    if not np.isfinite(found).all():
        raise NotFinite(found)
    return found


def _run(
    tiles: Tiles, weights: Array, sort: bool, out: Array, rows: Sequence[int] | Array | None = None
) -> Array:
    width = _width(len(weights))
    arguments = (weights, float(weights.sum()), sort, out)
    parts = tiles.map(_average_kernel, *arguments, width=width, rows=rows)
    with np.errstate(invalid="ignore"):
        found: Array = np.max(parts, axis=0).astype(np.float64)
    return found


def _width(n: int) -> int:
    """A tile of about 32 kB, which stays in the first-level cache while it is sorted."""
    return max(64, min(512, 8192 // n // 64 * 64))


@compiled
def _average_kernel(
    element: Array,
    addresses: Array,
    tiles: Array,
    weights: Array,
    total: float,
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
            _sort_columns(scratch, count)
        if total:
            _average_rows(scratch, weights, total, sums, out[column : column + count])
    if scratch.itemsize == 8:
        return size_bits.view(np.float64)
    return size_bits.astype(np.int32).view(np.float32).astype(np.float64)


@inlined
def _sort_columns(scratch: Array, count: int) -> None:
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
def _average_rows(scratch: Array, weights: Array, total: float, sums: Array, out: Array) -> None:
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
