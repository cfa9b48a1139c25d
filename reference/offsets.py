"""Clients as seen from one point: how far each is, and in which direction."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fedspec.reference.layout import Array
from fedspec.reference.mean import LARGEST


class Offsets:
    """xᵢ − origin for each client, as a length and a unit direction, so that nothing overflows.

    Example:
        >>> offsets = Offsets(np.array([[4.0, 5.0], [1.0, 1e300]]), origin=np.ones(2))
        >>> offsets.lengths.tolist(), offsets.directions.tolist()
        ([5.0, 1e+300], [[0.6, 0.8], [0.0, 1.0]])
    """

    def __init__(self, rows: Array, origin: Array) -> None:
        self.origin = origin
        self._scaled, self._exponents = scaled_differences(rows, origin)
        self._norms = np.linalg.norm(self._scaled, axis=1)

    @cached_property
    def lengths(self) -> Array:
        """‖xᵢ − origin‖, or the largest float if it is more."""
        return self.lengths_in(1.0)

    def lengths_in(self, unit: float) -> Array:
        fraction, exponent = np.frexp(unit)
        with np.errstate(over="ignore"):
            lengths = np.ldexp(self._norms / fraction, self._exponents - exponent)
        return np.asarray(np.minimum(lengths, LARGEST))

    @cached_property
    def directions(self) -> Array:
        """ûᵢ, one a row. A client at the origin has the zero vector."""
        return np.asarray(self._scaled / np.where(self._norms, self._norms, 1)[:, np.newaxis])

    def coordinates(self) -> Array:
        """The directions in any orthonormal basis that spans them."""
        return self.directions

    def points(self, reach: Array) -> Array:
        """pᵢ = reachᵢ·ûᵢ, in those coordinates."""
        return np.asarray(reach[:, np.newaxis] * self.coordinates())

    def distances_from_mean(self, reach: Array, uses: int) -> Callable[[Array], Array]:
        """The map from shares s to each ‖pᵢ − Σ sⱼ·pⱼ‖, which will be used so many times."""
        points = self.points(reach)
        return lambda shares: np.linalg.norm(points - shares @ points, axis=1)

    def cosine_distances(self) -> Array:
        """1 − cos between every two directions, where a cosine with a zero vector is 0.

        Taken as ‖ûᵢ − ûⱼ‖²/2, it is exactly 0 for copies and stays precise for close models.
        """
        moved = self._norms > 0
        return np.where(np.outer(moved, moved), self._chords() / 2, 1)

    def _chords(self) -> Array:
        return np.array([((self.directions - own) ** 2).sum(axis=1) for own in self.directions])

    def step(self, amounts: Array, unit: float = 1.0) -> Array:
        """origin + unit · Σ amountᵢ·ûᵢ"""
        total = (amounts[:, np.newaxis] * self.directions).sum(axis=0)
        with np.errstate(over="ignore"):
            plain = self.origin + unit * total
            halved = np.clip(2 * (self.origin / 2 + unit / 2 * total), -LARGEST, LARGEST)
        return np.asarray(np.where(np.isfinite(plain), plain, halved))


def scaled_differences(rows: Array, origin: Array) -> tuple[Array, Array]:
    """(xᵢ − origin) / 2^eᵢ, whose largest magnitude lies in [½, 1), and each eᵢ."""
    with np.errstate(over="ignore"):
        differences = rows - origin
    overflowed = np.isinf(differences).any(axis=1)
    differences[overflowed] = rows[overflowed] / 2 - origin / 2
    _, exponents = np.frexp(np.abs(differences).max(axis=1))
    return np.ldexp(differences, -exponents[:, np.newaxis]), exponents + overflowed
