"""Bulyan's second step: in each coordinate, the mean of the values nearest the median."""

import numpy as np

from fedspec.parallel.averages import average_rows, sort_columns, sorting_width
from fedspec.parallel.intrinsics import compiled, inlined
from fedspec.parallel.loading import load_row, new_scratch
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import Array
from fedspec.reference.mean import LARGEST


def average_near_median(tiles: Tiles, rows: Array, f: int) -> Array:
    out = tiles.empty(tiles.d, tiles.dtype)
    tiles.map(_kernel, f, out, width=sorting_width(2 * len(rows)), rows=rows)
    return tiles.private(out)


@inlined
def _gap(value: float, scale: float, low: float, high: float) -> float:
    return abs((value * scale - low) + (value * scale - high))


@compiled
def _kernel(element: Array, addresses: Array, tiles: Array, f: int, out: Array) -> None:
    n = addresses.shape[1]
    values, ordered = new_scratch(element, n, tiles), new_scratch(element, n, tiles)
    work, ones = np.empty((6, values.shape[1])), np.ones(n)
    for tile in range(len(tiles)):
        tensor, first, count, column = tiles[tile]
        for client in range(n):
            load_row(element, addresses[tensor, client], first, count, values[client])
            for index in range(count):
                ordered[client, index] = values[client, index]
        sort_columns(ordered, count)
        _find_limits(ordered, f, count, work)
        _zero_the_far(values, n - 2 * f, count, work)
        average_rows(values, ones, float(n - 2 * f), work[5], out[column : column + count])


@inlined
def _find_limits(ordered: Array, f: int, count: int, work: Array) -> None:
    """The largest gap that is kept. The kept values are a run of the sorted ones."""
    n, scale, low, high, limit = len(ordered), work[0], work[1], work[2], work[3]
    for at in range(count):
        scale[at] = 0.25 if max(-ordered[f, at], ordered[n - 1 - f, at]) > LARGEST / 4 else 1.0
    for at in range(count):
        low[at] = ordered[(n - 1) // 2, at] * scale[at]
        high[at] = ordered[n // 2, at] * scale[at]
        limit[at] = np.inf
    for start in range(2 * f + 1):
        least, most = ordered[start], ordered[start + n - 2 * f - 1]
        for at in range(count):
            below = _gap(least[at], scale[at], low[at], high[at])
            limit[at] = min(limit[at], max(below, _gap(most[at], scale[at], low[at], high[at])))


@inlined
def _zero_the_far(values: Array, wanted: int, count: int, work: Array) -> None:
    """Values at the limit take the places that the nearer ones leave, by position."""
    scale, low, high, limit, places = work[0], work[1], work[2], work[3], work[4]
    places[:] = wanted
    for client in range(len(values)):
        row = values[client]
        for at in range(count):
            places[at] -= 1.0 if _gap(row[at], scale[at], low[at], high[at]) < limit[at] else 0.0
    for client in range(len(values)):
        row = values[client]
        for at in range(count):
            gap = _gap(row[at], scale[at], low[at], high[at])
            admitted = (gap == limit[at]) & (places[at] > 0)
            places[at] -= 1.0 if admitted else 0.0
            row[at] = row[at] if admitted | (gap < limit[at]) else 0
