"""Choices by distance, made on estimates wherever their error cannot change them."""

from fractions import Fraction

import numpy as np

from fedspec.parallel.copies import originals
from fedspec.parallel.distances import careful_distances, estimate_distances
from fedspec.parallel.tiles import Tiles
from fedspec.reference.krum import lowest, neighbour_sums
from fedspec.reference.layout import Array


class Selector:
    """Makes the choices that careful distances would, and takes those only for close calls."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles, self._estimate = tiles, estimate_distances(tiles)
        self._known: dict[tuple[int, int], Fraction] = {}
        self._original: Array | None = None

    def lowest_scoring(self, among: Array, neighbours: int, m: int) -> Array:
        """Where the m lowest Krum scores stand within a set of clients, ascending."""
        estimates = self._estimate.distances
        if len(among) < self._tiles.n:
            estimates = estimates[np.ix_(among, among)]
        with np.errstate(over="ignore"):
            kept, unsure = self._sort_out(neighbour_sums(estimates, neighbours), m, neighbours)
        if 0 < (places := m - len(kept)) < len(unsure):
            unsure = unsure[lowest(self._careful_scores(among[unsure], among, neighbours), places)]
        return np.sort(np.concatenate([kept, unsure[:places]]))

    def neighbourhoods(self, size: int) -> Array:
        """For each client, the `size` clients nearest to it, ascending."""
        sorted_out = [self._sort_out(own, size) for own in self._estimate.distances]
        doubts = [unsure if len(kept) + len(unsure) > size else [] for kept, unsure in sorted_out]
        chosen = []
        for (kept, unsure), careful in zip(sorted_out, self._careful(doubts), strict=True):
            nearer = unsure[lowest(careful, size - len(kept))] if len(careful) else unsure
            chosen.append(np.sort(np.concatenate([kept, nearer])))
        return np.array(chosen)

    def _sort_out(self, estimates: Array, m: int, terms: int = 1) -> tuple[Array, Array]:
        """Which sums of distances are surely among the m lowest, and which may be."""
        if m == len(estimates):
            return np.arange(m), np.arange(0)
        _, relative, absolute, ceiling = self._estimate
        with np.errstate(over="ignore"):
            at_most = estimates * (1 + relative) + terms * absolute
            at_least = np.minimum(estimates, ceiling) * (1 - relative) - terms * absolute
        surely_in = at_most < np.partition(at_least, m)[m]
        surely_out = at_least > np.partition(at_most, m - 1)[m - 1]
        return np.flatnonzero(surely_in), np.flatnonzero(~surely_in & ~surely_out)

    def _careful_scores(self, rows: Array, among: Array, neighbours: int) -> Array:
        """Values that rank the given clients as their scores do. Copies are scored once."""
        distinct, which = np.unique(self._originals()[rows], return_inverse=True)
        if len(distinct) == 1:
            return which
        near: list[Array | list[int]] = [[] for _ in range(self._tiles.n)]
        for row in distinct:
            candidates = self._sort_out(self._estimate.distances[row, among], neighbours + 1)
            near[row] = among[np.concatenate(candidates)]
        careful = self._careful(near)
        return np.array(
            [neighbour_sums(careful[row][np.newaxis], neighbours)[0] for row in distinct]
        )[which]

    def _careful(self, others: list[Array | list[int]]) -> list[Array]:
        """The careful distances from each client to its list of others, in one pass at most."""
        if not any(map(len, others)):
            return [np.empty(0)] * len(others)
        original = self._originals().tolist()
        pairs = [
            [(min(original[i], original[j]), max(original[i], original[j])) for j in own]
            for i, own in enumerate(others)
        ]
        new = sorted({(i, j) for own in pairs for i, j in own if i != j} - self._known.keys())
        if new:
            self._known |= zip(new, careful_distances(self._tiles, np.array(new)), strict=True)
        return [np.array([self._known.get(pair, Fraction(0)) for pair in own]) for own in pairs]

    def _originals(self) -> Array:
        if self._original is None:
            everyone = np.arange(self._tiles.n)
            self._original = originals(self._tiles, everyone, self._estimate.distances)
        return self._original
