"""`reference.offsets.Offsets` over tiles. Directions exist only a tile at a time."""

from functools import cached_property

import numpy as np

from fedspec.parallel.averages import sizes
from fedspec.parallel.distances import PARTIAL_SUMS, WIDTH, add_all_pairs, sum_of_squares
from fedspec.parallel.intrinsics import compiled, inlined, widen
from fedspec.parallel.loading import fetch_next, new_scratch, stored
from fedspec.parallel.tiles import MAX_JOBS, Tiles
from fedspec.reference.distances import MAX_CLIENTS
from fedspec.reference.layout import Array
from fedspec.reference.mean import LARGEST
from fedspec.reference.offsets import Offsets
from fedspec.reference.screening import require_at_most

SHIFT = 600
"""A client whose squares overflow or underflow is measured again, scaled by 2^∓SHIFT."""


class TiledOffsets(Offsets):
    def __init__(self, tiles: Tiles, origin: Array) -> None:
        self.origin, self._tiles = origin, tiles
        self._origin = tiles.readable(origin)
        self._exponents = np.zeros(tiles.n, np.int64)
        squares = self._squares(np.arange(tiles.n))
        if len(again := np.flatnonzero(~np.isfinite(squares) | (squares < 2.0**-900))):
            if not np.isfinite(squares).all():
                sizes(tiles)  # Tells a bad client from an overflow.
            self._exponents[again] = np.where(squares[again] > 1, SHIFT, -SHIFT)
            squares[again] = self._squares(again)
        self._norms = np.sqrt(squares)

    def _squares(self, rows: Array) -> Array:
        factors = self._factors(np.ones(self._tiles.n))[rows]
        parts = self._tiles.map(_squares_kernel, self._origin, factors, width=WIDTH, rows=rows)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.sum(parts, axis=0))

    def _factors(self, norms: Array) -> Array:
        """What each client is multiplied by: before the subtraction, after it, and last."""
        before, after = np.maximum(self._exponents, 0), np.minimum(self._exponents, 0)
        return np.stack([2.0**-before, 2.0**-after, 1 / np.where(norms, norms, 1)], axis=1)

    @cached_property
    def directions(self) -> Array:
        out = self._tiles.empty((self._tiles.n, self._tiles.d), np.float64)
        self._tiles.map(
            _directions_kernel, self._origin, self._factors(self._norms), out, width=WIDTH
        )
        return out

    def coordinates(self) -> Array:
        """n numbers a client where that is fewer than d, from the cosines alone."""
        if self._tiles.d <= 8 * self._tiles.n or self._tiles.n > MAX_CLIENTS:
            return self.directions
        values, vectors = np.linalg.eigh(1 - self.cosine_distances())
        # Rounding is no dimension. Leaving it in would bend clients that lie on one line.
        real = values > 8 * len(values) * np.finfo(np.float64).eps * values[-1]
        return np.asarray(vectors[:, real] * np.sqrt(values[real]))

    def _chords(self) -> Array:
        n, factors = self._tiles.n, self._factors(self._norms)
        require_at_most(MAX_CLIENTS, n, "a rule that compares all pairs")
        jobs = min(MAX_JOBS, max(4, PARTIAL_SUMS // n**2))
        parts = self._tiles.map(_chords_kernel, self._origin, factors, width=256, most_jobs=jobs)
        lower = np.tril(sum(parts), -1)[:n, :n]
        return np.asarray(lower + lower.T)

    def step(self, amounts: Array, unit: float = 1.0) -> Array:
        out, factors = self._tiles.empty(self._tiles.d, np.float64), self._factors(self._norms)
        arguments = (self._origin, factors, np.array(amounts, np.float64), float(unit), out)
        self._tiles.map(_step_kernel, *arguments, width=WIDTH)
        return self._tiles.private(out)


@inlined
def _load_offset(
    element: Array, address: int, tile: Array, origin: Array, factors: Array, row: Array
) -> None:
    first, count, column = tile[1], tile[2], tile[3]
    source, centre = stored(element, address, first, count), origin[column:]
    before, after, last = factors[0], factors[1], factors[2]
    for index in range(count):
        row[index] = (widen(source[index]) * before - centre[index] * before) * after * last
    for index in range(count, len(row)):
        row[index] = 0
    fetch_next(element, address, first, count)


@compiled
def _squares_kernel(
    element: Array, addresses: Array, tiles: Array, origin: Array, factors: Array
) -> Array:
    squares, row = np.zeros(len(factors)), new_scratch(origin, 1, tiles)[0]
    for tile in tiles:
        for client in range(len(factors)):
            _load_offset(element, addresses[tile[0], client], tile, origin, factors[client], row)
            squares[client] += sum_of_squares(row, tile[2])
    return squares


@compiled
def _directions_kernel(
    element: Array, addresses: Array, tiles: Array, origin: Array, factors: Array, out: Array
) -> None:
    for tile in tiles:
        for client in range(len(factors)):
            row = out[client, tile[3] : tile[3] + tile[2]]
            _load_offset(element, addresses[tile[0], client], tile, origin, factors[client], row)


@compiled
def _chords_kernel(
    element: Array, addresses: Array, tiles: Array, origin: Array, factors: Array
) -> Array:
    padded = -(-len(factors) // 4) * 4
    scratch, chords = new_scratch(origin, padded, tiles), np.zeros((padded, padded))
    for tile in tiles:
        for client in range(len(factors)):
            address = addresses[tile[0], client]
            _load_offset(element, address, tile, origin, factors[client], scratch[client])
        add_all_pairs(scratch, len(factors), tile[2], chords)
    return chords


@compiled
def _step_kernel(
    element: Array,
    addresses: Array,
    tiles: Array,
    origin: Array,
    factors: Array,
    amounts: Array,
    unit: float,
    out: Array,
) -> None:
    scratch = new_scratch(origin, 2, tiles)
    row, total = scratch[0], scratch[1]
    for tile in tiles:
        count, start, target = tile[2], origin[tile[3] :], out[tile[3] :]
        total[:] = 0
        for client in range(len(factors)):
            amount = amounts[client]
            if amount != 0:
                _load_offset(
                    element, addresses[tile[0], client], tile, origin, factors[client], row
                )
                for index in range(count):
                    total[index] += amount * row[index]
        for index in range(count):
            plain = start[index] + unit * total[index]
            halved = min(max(2 * (start[index] / 2 + unit / 2 * total[index]), -LARGEST), LARGEST)
            target[index] = plain if abs(plain) <= LARGEST else halved
