"""The `numerical` decisions on clients that look dependent, without a copy of the matrix.

A residual is a combination of the clients, with coefficients that follow from the pivot rows
alone. So this finds the reference's pivot rows, and then measures all suspects in one pass. Its
sums round differently from the reference's, so it gives up on any call that rounding could turn.
"""

import numpy as np

from fedspec.parallel.certificates import Sample
from fedspec.parallel.combinations import combine, highest
from fedspec.parallel.intrinsics import compiled
from fedspec.parallel.loading import gather
from fedspec.parallel.screening import tiles_for
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import NUMPY, Array
from fedspec.reference.numerical import EPS64, threshold
from fedspec.reference.screening import cohort_of_rows

ATTEMPTS = 3
PANEL_BYTES, PANEL_ROWS = 48 * 2**20, 16
"""Residuals are kept for so many clients at a time, so that older pivots are read less often."""


class TooClose(Exception):
    """Only the reference's own operations can settle this."""


def settle_suspects(tiles: Tiles, sizes: Array, sample: Sample) -> list[int] | None:
    """The pivots, or None if they stay in doubt. The sample supplies a first guess."""
    rows = np.flatnonzero(sizes)
    # The threshold of float64 clients is itself no larger than the rounding.
    if sample.eps == EPS64 or len(sample.columns) <= len(rows):
        return None
    guess = sample.guess[rows]
    for _ in range(ATTEMPTS):
        kept, found = rows[guess], guess.copy()
        proved = not guess.all() and sample.surely_independent(kept, sizes)
        stop = np.flatnonzero(~guess)[-1] + 1 if proved else len(rows)
        try:
            with np.errstate(all="ignore"):
                found[:stop] = _Check(tiles, rows[:stop], sizes).decisions(guess[:stop])
        except TooClose:
            return None
        if np.array_equal(found, guess):
            return [int(row) for row in kept]
        guess = found
    return None


class _Check:
    def __init__(self, tiles: Tiles, rows: Array, sizes: Array) -> None:
        self.tiles, self.rows, self.sizes = tiles, rows, sizes[rows]
        self.pivots = np.empty(0, np.int64)
        self.pivot_rows, self.reduced = np.zeros((2, len(rows), len(rows)))
        self.drift = np.zeros(len(rows))

    def decisions(self, guess: Array) -> Array:
        """Who is a pivot, provided that the guess is right about all before it."""
        expected, suspects, found = np.flatnonzero(guess), np.flatnonzero(~guess), guess.copy()
        height = min(PANEL_ROWS, PANEL_BYTES // (8 * self.tiles.d))
        panel = (
            self.tiles.empty((height, self.tiles.d), float) if 3 < height < guess.sum() else None
        )
        step = len(guess) if panel is None else height
        for start in range(0, len(expected), step):
            if (dependent := self._add_pivots(expected[start : start + step], panel)) is not None:
                found[dependent] = False
                return found
        if len(suspects):
            peaks = self._measure(suspects, None)
            cases = zip(suspects.tolist(), peaks, self._blur(suspects), strict=True)
            found[suspects] = [self._stands_out(*case) for case in cases]
        return found

    def _add_pivots(self, clients: Array, panel: Array | None) -> int | None:
        """Make each a pivot in turn, or name the first that is none."""
        source, rows, since = self.tiles, self.rows[clients], len(self.pivots)
        inherited = np.zeros(len(clients))
        if panel is not None:
            self._measure(clients, panel[: len(clients)])
            source = tiles_for(cohort_of_rows(panel, NUMPY), self.tiles.tuning)
            rows, inherited = np.arange(len(clients)), self._blur(clients)
        for count, client in enumerate(clients.tolist(), 1):
            weights = np.append(-self.reduced[since : len(self.pivots), client], 1)
            peak, runner_up, column = highest(source, weights, rows[:count])
            blur = self._blur(client) + np.abs(weights) @ inherited[:count]
            if not self._stands_out(client, peak, blur):
                return int(client)
            if blur and not runner_up < peak - 2 * blur:
                raise TooClose
            row = gather(self.tiles, np.array([column]))[self.rows, 0]
            self.pivots = np.append(self.pivots, client)
            _pivot_on(row, self.pivots, self.pivot_rows, self.reduced, self.sizes, self.drift)
        return None

    def _measure(self, clients: Array, out: Array | None) -> Array:
        """The size of each client's residual on the pivots so far."""
        weights = -self.reduced[: len(self.pivots), clients].T
        return combine(self.tiles, weights, out, self.rows[self.pivots], self.rows[clients])

    def _blur(self, clients: Array | int) -> Array:
        """How far from the reference's residuals rounding can have put these."""
        pivots, taken = self.pivots, np.abs(self.reduced[: len(self.pivots), clients])
        rounding = self.drift + len(pivots) * self.sizes
        return np.asarray(4 * EPS64 * (rounding[clients] + rounding[pivots] @ taken))

    def _stands_out(self, client: int, peak: float, blur: float) -> bool:
        earlier = self.pivots[self.pivots < client]
        coefficients, eps = self.reduced[: len(earlier), client], self.tiles.cohort.layout.eps
        limit = threshold(self.sizes[client], self.sizes[earlier], coefficients, eps)
        if not abs(peak - limit) > blur + limit * 1e-12:
            raise TooClose
        return bool(peak > limit)


@compiled
def _pivot_on(
    row: Array, pivots: Array, pivot_rows: Array, reduced: Array, sizes: Array, drift: Array
) -> None:
    """The reference's step on the newest pivot's row. `drift` adds up all that it has rounded."""
    rank, client, n = len(pivots) - 1, pivots[-1], len(row)
    for earlier in range(rank):
        factor = row[pivots[earlier]]
        for at in range(n):
            row[at] -= factor * pivot_rows[earlier, at]
    lead, magnitudes = row[client], np.empty(n)
    for at in range(n):
        pivot_rows[rank, at] = reduced[rank, at] = row[at] = row[at] / lead if at >= client else 0.0
        magnitudes[at] = sizes[at]
    for earlier in range(rank):
        factor, size = reduced[earlier, client], sizes[pivots[earlier]]
        for at in range(n):
            magnitudes[at] += abs(reduced[earlier, at]) * size
            reduced[earlier, at] -= factor * row[at]
    for at in range(client, n):
        drift[at] += magnitudes[at] + abs(row[at]) * magnitudes[client]
