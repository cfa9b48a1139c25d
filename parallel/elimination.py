"""The `numerical` elimination over tiles.

Every entry undergoes the reference's operations in the reference's order, so the two agree even on
a client that lies at the threshold. Only the schedule differs: a range of clients is halved, and
the pivots of the first half are cancelled from the second in one pass over memory.
"""

import numpy as np

from fedspec.parallel.intrinsics import compiled, magnitude_bits
from fedspec.parallel.loading import gather, matrix
from fedspec.parallel.tiles import Tiles
from fedspec.reference.gauss_jordan import Echelon, with_pivot
from fedspec.reference.layout import Array
from fedspec.reference.numerical import threshold, unscale


def eliminate_numerical(tiles: Tiles, sizes: Array) -> Echelon:
    elimination = _Elimination(tiles, sizes)
    with np.errstate(over="ignore", invalid="ignore"):
        elimination.reduce(0, *elimination.cancel(0, 0, tiles.n))
        return unscale(elimination.echelon, elimination.exponents)


class _Elimination:
    def __init__(self, tiles: Tiles, sizes: Array) -> None:
        self.tiles = tiles
        self.sizes, self.exponents = np.frexp(sizes)
        self.residuals = matrix(tiles, self.exponents)
        self.echelon = Echelon(np.empty((0, tiles.n)), [], [])
        self.pivot_rows = np.empty((min(tiles.n, tiles.d), tiles.n))

    def reduce(self, start: int, peaks: Array, places: Array) -> None:
        """Decide the clients from `start` on, given how large their residuals are and where."""
        stop, (reduced, pivots, _) = start + len(peaks), self.echelon
        eps = self.tiles.cohort.layout.eps
        limits = threshold(self.sizes[start:stop], self.sizes[pivots], reduced[:, start:stop], eps)
        above = np.flatnonzero(peaks > limits)
        if len(above) == 0:
            return
        first = int(above[0])
        if first == len(peaks) - 1:
            self._add_pivot(start + first, int(places[first]))
            return
        middle = (first + len(peaks)) // 2
        self.reduce(start + first, peaks[first:middle], places[first:middle])
        if len(self.echelon.columns) < self.tiles.d:
            self.reduce(start + middle, *self.cancel(len(pivots), start + middle, stop))

    def cancel(self, since: int, start: int, stop: int) -> tuple[Array, Array]:
        """Cancel the newest pivots from a range of clients, and find each one's peak residual."""
        pivots = np.array(self.echelon.columns[since:], np.int64)
        factors = self.pivot_rows[since : since + len(pivots), start:stop].T.copy()
        width = 256 if len(pivots) > 8 else 1024
        parts = self.tiles.map(_cancel_kernel, self.residuals, pivots, factors, start, width=width)
        peaks, places = np.array(parts).transpose(1, 0, 2)
        highest = peaks.max(axis=0)
        return highest.view(np.float64), np.where(peaks == highest, places, self.tiles.d).min(
            axis=0
        )

    def _add_pivot(self, client: int, coordinate: int) -> None:
        pivots = self.echelon.columns
        row = np.ldexp(gather(self.tiles, np.array([coordinate]))[:, 0], -self.exponents)
        for pivot, pivot_row in zip(pivots, self.pivot_rows, strict=False):
            row -= row[pivot] * pivot_row
        row[:client] = 0
        self.pivot_rows[len(pivots)] = row = row / row[client]
        self.echelon = with_pivot(self.echelon, row, client, coordinate)
        self.residuals[:, coordinate] = 0


@compiled
def _cancel_kernel(
    _: Array, __: Array, tiles: Array, residuals: Array, pivots: Array, factors: Array, start: int
) -> Array:
    """For each client, the bits of its largest residual, and the first place that has it."""
    found = np.full((2, len(factors)), -1)
    for tile in range(len(tiles)):
        count, column = tiles[tile, 2] - tiles[tile, 1], tiles[tile, 1] + tiles[tile, 3]
        for client in range(len(factors)):
            target = residuals[start + client, column : column + count]
            for pivot in range(len(pivots)):
                source, factor = residuals[pivots[pivot], column:], factors[client, pivot]
                for index in range(count):
                    target[index] -= source[index] * factor
            peak = 0
            for index in range(count):
                peak = max(peak, magnitude_bits(target[index]))
            if peak > found[0, client]:
                place = 0
                while magnitude_bits(target[place]) != peak:
                    place += 1
                found[0, client], found[1, client] = peak, column + place
    return found
