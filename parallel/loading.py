"""Kernels and helpers that bring clients' values out of memory."""

from typing import Any

import numpy as np
from numba import carray

from fedspec.parallel.intrinsics import (
    VECTOR_BYTES,
    compiled,
    inlined,
    larger_magnitude,
    pointer_to,
    prefetch,
    widen,
)
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import Array


@inlined
def stored(element: Array, address: int, first: int, count: int) -> Any:
    """A run of one client's tensor, in place."""
    return carray(pointer_to(address + first * element.itemsize, element), count)


@inlined
def new_scratch(element: Array, rows: int, tiles: Array) -> Array:
    """Zeroed room for one tile of each row, with each row starting on a cache line."""
    dtype = type(widen(element.dtype.type(0)))
    lanes = VECTOR_BYTES // max(4, element.itemsize)
    widest = 1
    for index in range(len(tiles)):
        widest = max(widest, tiles[index, 2])
    # An odd number of lines keeps the rows from competing for the same cache sets.
    stride = (-(-widest // lanes) | 1) * lanes
    room: Array = np.zeros(rows * stride + lanes, dtype)
    skip = -np.intp(room.ctypes.data) % VECTOR_BYTES // room.itemsize
    return room[skip : skip + rows * stride].reshape((rows, stride))


@inlined
def load_row(element: Array, address: int, first: int, count: int, row: Array) -> Any:
    """Copy a run into scratch as floats, and return the bits of its largest magnitude."""
    source = stored(element, address, first, count)
    size = larger_magnitude(0, widen(source[0]))
    for index in range(count):
        row[index] = value = widen(source[index])
        size = larger_magnitude(size, value)
    fetch_next(element, address, first, count)
    return size


@inlined
def fetch_next(element: Array, address: int, first: int, count: int) -> None:
    """Have the next tile arrive while this one is worked on."""
    after = address + (first + count) * element.itemsize
    for offset in range(0, count * element.itemsize, VECTOR_BYTES):
        prefetch(after + offset)


@compiled
def copy_kernel(element: Array, addresses: Array, tiles: Array, factors: Array, out: Array) -> None:
    for tile in range(len(tiles)):
        tensor, first, count, column = tiles[tile]
        for client in range(addresses.shape[1]):
            source = stored(element, addresses[tensor, client], first, count)
            target, (coarse, fine) = out[client, column:], factors[client]
            for index in range(count):
                target[index] = widen(source[index]) * coarse * fine


def scale_factors(exponents: Array) -> Array:
    """2^-exponent as two factors, because for a tiny client it is beyond float64's range."""
    coarse = np.minimum(-exponents, 1000)
    factors: Array = np.ldexp(1.0, np.stack([coarse, -exponents - coarse], axis=1))
    return factors


def matrix(tiles: Tiles, exponents: Array) -> Array:
    """The whole (n, d) matrix in float64, with each client divided by 2^exponent."""
    out = tiles.empty((tiles.n, tiles.d), np.float64)
    tiles.map(copy_kernel, scale_factors(exponents), out, width=4096)
    return out


def gather(tiles: Tiles, columns: Array) -> Array:
    """The given coordinates of every client, in float64, one client a row."""
    out = np.empty((tiles.n, len(columns)))
    tiles.at_columns(copy_kernel, columns, np.ones((tiles.n, 2)), out)
    return out


def sample_columns(tiles: Tiles) -> Array:
    """Coordinates spread evenly over the model, and the first of each tensor, however small."""
    count = 2 * tiles.n + min(tiles.tuning.tile or 256, 256)
    if count >= tiles.d:
        return np.arange(tiles.d)
    return np.union1d(np.arange(count) * tiles.d // count, tiles.starts[tiles.starts < tiles.d])
