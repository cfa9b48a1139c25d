"""Proofs, from a sample of the coordinates, that clients are independent.

A client's distance from a span is at least its distance on any subset of the coordinates. A failed
proof says nothing, and the full elimination decides.
"""

from functools import cached_property

import numpy as np

from fedspec.parallel.copies import first_alike
from fedspec.parallel.intrinsics import compiled
from fedspec.parallel.loading import gather, sample_columns
from fedspec.parallel.memory import load, new_scratch, store
from fedspec.parallel.tiles import Tiles
from fedspec.parallel.vectors import LANES, add_product, sum_lanes, zeros
from fedspec.reference.layout import Array
from fedspec.reference.numerical import CAP, EPS64, rounding

PRIME = 2**31 - 1
FEW = 256
"""For so few clients, waking BLAS's threads can cost far more than the work."""


class Sample:
    """A few coordinates of every client, who need not have been screened yet."""

    def __init__(self, tiles: Tiles) -> None:
        self.columns, self.eps = sample_columns(tiles), tiles.cohort.layout.eps
        self.values = gather(tiles, self.columns)
        self._triangles: dict[bytes, tuple[Array, Array]] = {}

    @cached_property
    def guess(self) -> Array:
        """Whether each client looks like one that the `numerical` mode keeps."""
        n, m = self.values.shape
        guess = first_alike(self.values) == np.arange(n)
        if len(rows := guess.nonzero()[0]) < m:
            guess[rows] = abs(self._triangle(rows)[0].diagonal()) > 4 * self.eps * m**0.5
        return np.asarray(guess)

    def surely_independent(self, rows: Array, sizes: Array) -> bool:
        """Whether the `numerical` mode is bound to keep these clients, with a factor 2 to spare."""
        n, m = len(rows), self.values.shape[1]
        if m < n or n == 0:
            return n == 0
        triangle, scales = self._triangle(rows)
        # Each client's residual r, in units of its size, has ‖r‖∞ ≥ its root mean square here.
        # And whatever the coefficients c are, 1 + Σ|cₖ| ≤ leverage · ‖r‖∞.
        least_residual, leverage = _conditioning(triangle * (scales / sizes[rows]), m)
        if not least_residual >= EPS64:
            return False
        trusted = (1 - leverage * 8 * n**2 * EPS64) / 2  # What the elimination's rounding leaves.
        return bool(trusted > leverage * rounding(self.eps, n) or trusted * least_residual > CAP)

    def _triangle(self, rows: Array) -> tuple[Array, Array]:
        """R of the QR factors, with each client a column and divided by its scale; and those."""
        if (key := rows.tobytes()) not in self._triangles:
            scaled, scales = _scaled(self.values, rows)
            triangle = _gram_schmidt(scaled) if len(rows) <= FEW else np.linalg.qr(scaled.T, "r")
            self._triangles[key] = np.ascontiguousarray(triangle), scales
        return self._triangles[key]


@compiled
def _scaled(values: Array, rows: Array) -> tuple[Array, Array]:
    """Each row over its largest magnitude. One that is zero or not finite becomes zero."""
    scaled, scales = np.zeros((len(rows), values.shape[1])), np.zeros(len(rows))
    for place in range(len(rows)):
        row, size, finite = values[rows[place]], 0.0, True
        for at in range(len(row)):
            size, finite = max(size, abs(row[at])), finite & (abs(row[at]) < np.inf)
        if finite and size:
            scales[place] = size
            for at in range(len(row)):
                scaled[place, at] = row[at] / size
    return scaled, scales


@compiled
def _gram_schmidt(sample: Array) -> Array:
    """The modified form, whose R is as stable as Householder's."""
    n, m = sample.shape
    stride = -(-m // LANES) * LANES
    basis, triangle = new_scratch(sample, n * stride), np.zeros((n, n))
    for client in range(n):
        own = client * stride
        for at in range(m):
            basis[own + at] = sample[client, at]
        for earlier in range(client + 1):
            products, other = zeros(), earlier * stride
            for at in range(0, stride, LANES):
                products = add_product(products, load(basis, own + at), load(basis, other + at))
            triangle[earlier, client] = share = sum_lanes(products)
            for at in range(0, stride if earlier < client else 0, LANES):
                rest = add_product(load(basis, own + at), load(basis, other + at), -share)
                store(basis, own + at, rest)
        triangle[client, client] = length = np.sqrt(triangle[client, client])
        for at in range(0, stride if length else 0, LANES):
            store(basis, own + at, load(basis, own + at) / length)
    return triangle


@compiled
def _conditioning(triangle: Array, m: int) -> tuple[float, float]:
    """The least of R's diagonal over √m, and √m times the sum of the lengths of R⁻¹'s rows."""
    n, least, lengths = len(triangle), np.inf, 0.0
    row = np.empty(n)
    for own in range(n):
        squares, least = 0.0, min(least, abs(triangle[own, own]))
        for at in range(own, n):
            row[at] = at == own
        for at in range(own, n):
            entry, rest, above = row[at] / triangle[at, at], row[at:], triangle[at, at:]
            squares += entry * entry
            for later in range(len(rest)):
                rest[later] -= entry * above[later]
        lengths += np.sqrt(squares)
    return least / np.sqrt(m), lengths * np.sqrt(m)


def independent_coordinates(sample: Array) -> Array:
    """Pivot coordinates modulo a prime. If there are n, the clients are exactly independent."""
    fractions, exponents = np.frexp(sample)
    integers = np.ldexp(fractions, 53).astype(np.int64) % PRIME
    # 2³¹ is 1 modulo this prime, so any power of two is a small shift.
    return _eliminate_modulo((integers << (exponents % 31)) % PRIME)


@compiled
def _eliminate_modulo(residues: Array) -> Array:
    n, m = residues.shape
    found, rank = np.empty(n, np.int64), 0
    for client in range(n):
        at = 0
        while at < m and residues[client, at] == 0:
            at += 1
        if at == m:
            continue
        found[rank], rank = at, rank + 1
        for later in range(client + 1, n):
            pivot, factor = residues[client, at], PRIME - residues[later, at]
            for index in range(m):
                combined = pivot * residues[later, index] + factor * residues[client, index]
                residues[later, index] = np.uint64(combined) % np.uint64(PRIME)
    return found[:rank]
