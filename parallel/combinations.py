"""Linear combinations of the clients, in float64: many in one pass, or the peak of one."""

from functools import reduce

import numpy as np

from fedspec.parallel.averages import AHEAD, average_of
from fedspec.parallel.intrinsics import compiled, inlined
from fedspec.parallel.memory import fetch, fetch_in_runs, load, new_scratch, read, store, write
from fedspec.parallel.screening import note_size, noted_sizes
from fedspec.parallel.tiles import Tiles
from fedspec.parallel.vectors import LANES, add_product, doubles, largest_size, magnitudes, zeros
from fedspec.reference.layout import Array


def average_each(tiles: Tiles, groups: Array) -> list[Array]:
    """The plain mean of each group of finite clients. A weight of 1 or 0 adds no rounding."""
    weights = np.zeros((len(groups), tiles.n))
    weights[np.arange(len(groups))[:, np.newaxis], groups] = 1
    out = tiles.empty((len(groups), tiles.d), tiles.dtype)
    sums = _run(tiles, weights, out, None, divisor=groups.shape[1])
    means = list(tiles.private(out))
    for overflowed in np.isinf(sums).nonzero()[0]:
        means[overflowed] = average_of(tiles, groups[overflowed])
    return means


def combine(tiles: Tiles, weights: Array, out: Array | None, terms: Array, starts: Array) -> Array:
    """Write clients[starts] + weights · clients[terms] to any `out`; return each row's size."""
    out = np.empty((0, 0)) if out is None else out
    return _run(tiles, weights, out, np.concatenate([terms, starts]), divisor=1)


def _run(tiles: Tiles, weights: Array, out: Array, rows: Array | None, divisor: int) -> Array:
    # The kernel takes four combinations at a time, with their weights side by side.
    (count, terms), fours = weights.shape, -(-len(weights) // 4)
    padded = np.zeros((4 * fours, terms))
    padded[:count] = weights
    by_fours = tiles.readable(padded.reshape(fours, 4, terms).transpose(0, 2, 1))
    parts = tiles.map(combining_kernel, by_fours, divisor, out, rows=rows, effort=1 + count // 8)
    return np.asarray(reduce(np.maximum, parts)[:count])


@compiled
def combining_kernel(
    element: Array, addresses: Array, tiles: Array, weights: Array, divisor: int, out: Array
) -> Array:
    """Any clients past those that have weights are what the combinations start from."""
    n, (fours, terms, _) = addresses.shape[1], weights.shape
    values = new_scratch(weights, (terms + 4 * fours) * LANES)
    size_lanes, share = new_scratch(weights, 4 * fours * LANES), n // fours + 1
    lengths = _lengths(weights)
    for tile in range(len(tiles)):
        tensor, first, stop, shift = tiles[tile]
        for at in range(first, stop, LANES):
            for client in range(n):
                store(values, client * LANES, read(element, addresses[tensor, client], at, stop))
            for four in range(fours):
                for turn in range(four * share, min(n, (four + 1) * share)):
                    fetch_in_runs(element, addresses, tensor, at, turn)
                start = (terms + 4 * four) * LANES
                a, b = load(values, start), load(values, start + LANES)
                c, d = load(values, start + 2 * LANES), load(values, start + 3 * LANES)
                for term in range(lengths[four]):
                    own = load(values, term * LANES)
                    a = add_product(a, own, weights[four, term, 0])
                    b = add_product(b, own, weights[four, term, 1])
                    c = add_product(c, own, weights[four, term, 2])
                    d = add_product(d, own, weights[four, term, 3])
                _finish(a, 4 * four, size_lanes, divisor, out, at + shift, stop - at)
                _finish(b, 4 * four + 1, size_lanes, divisor, out, at + shift, stop - at)
                _finish(c, 4 * four + 2, size_lanes, divisor, out, at + shift, stop - at)
                _finish(d, 4 * four + 3, size_lanes, divisor, out, at + shift, stop - at)
    return noted_sizes(size_lanes, 4 * fours)


@inlined
def _lengths(weights: Array) -> Array:
    """Where each four's weights end. A client depends on earlier ones alone, so half are zero."""
    lengths = np.zeros(len(weights), np.int64)
    for four in range(len(weights)):
        for place in range(4 * weights.shape[1]):
            if weights[four, place // 4, place % 4] != 0:
                lengths[four] = place // 4 + 1
    return lengths


@inlined
def _finish(
    total: Array, row: int, size_lanes: Array, divisor: int, out: Array, column: int, count: int
) -> None:
    note_size(size_lanes, row, total)
    if row < len(out):
        write(out, row * out.shape[1] + column, total if divisor == 1 else total / divisor, count)


def highest(tiles: Tiles, weights: Array, rows: Array) -> tuple[float, float, int]:
    """The two largest magnitudes in weights · clients[rows], and the first column of the larger."""
    parts = tiles.map(_highest_kernel, weights, rows=rows, most_jobs=8)
    peak, _, column = max(parts, key=lambda part: (part[0], -part[2]))
    return peak, sorted(value for part in parts for value in part[:2])[-2], column


@compiled
def _highest_kernel(
    element: Array, addresses: Array, tiles: Array, weights: Array
) -> tuple[float, float, int]:
    peak, runner_up, column, lanes = 0.0, 0.0, 0, np.empty(LANES)
    for tile in range(len(tiles)):
        tensor, first, stop, shift = tiles[tile]
        for at in range(first, stop, LANES):
            total = zeros()
            for client in range(len(weights)):
                values = doubles(read(element, addresses[tensor, client], at, stop))
                fetch(element, addresses[tensor, client], at + AHEAD)
                total = add_product(total, values, weights[client])
            if largest_size(magnitudes(total)) > runner_up:
                store(lanes, 0, magnitudes(total))
                for lane in range(LANES):
                    if lanes[lane] > peak:
                        peak, runner_up, column = lanes[lane], peak, at + shift + lane
                    elif lanes[lane] > runner_up:
                        runner_up = lanes[lane]
    return peak, runner_up, column
