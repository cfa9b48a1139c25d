"""Proofs, from a sample of the coordinates, that clients are independent.

A client's distance from a span is at least its distance on any subset of the coordinates. A failed
proof says nothing, and the full elimination decides.
"""

import numpy as np

from fedspec.parallel.intrinsics import compiled
from fedspec.parallel.memory import load, new_scratch, store
from fedspec.parallel.vectors import LANES, add_product, sum_lanes, zeros
from fedspec.reference.layout import Array
from fedspec.reference.numerical import CAP, EPS64, rounding

PRIME = 2**31 - 1
FEW = 256
"""For so few clients, waking BLAS's threads can cost far more than the work."""


def surely_independent(sample: Array, sizes: Array, eps: float) -> bool:
    """Whether the `numerical` mode is bound to keep all these clients, with a factor 2 to spare."""
    n, m = sample.shape
    if m < n or n == 0:
        return not n
    # Each client's residual r, in units of its size, has ‖r‖∞ ≥ its root mean square on the sample.
    # And whatever the coefficients c are, 1 + Σ|cₖ| ≤ leverage · ‖r‖∞.
    least_residual, leverage = _conditioning(_triangle(sample, sizes), m)
    if not least_residual >= EPS64:
        return False
    trusted = (1 - leverage * 8 * n**2 * EPS64) / 2  # What the elimination's own rounding leaves.
    return bool(trusted > leverage * rounding(eps, n) or trusted * least_residual > CAP)


def look_independent(sample: Array, sizes: Array) -> Array:
    """A guess at which float32 clients the `numerical` mode keeps."""
    residuals = np.abs(_triangle(sample, sizes).diagonal()) / np.sqrt(sample.shape[1])
    return np.asarray(residuals > CAP / 20)


def _triangle(sample: Array, sizes: Array) -> Array:
    """R, of the QR factors of the scaled sample's transpose."""
    if len(sample) <= FEW:
        return _gram_schmidt(sample, sizes)
    return np.ascontiguousarray(np.linalg.qr((sample / sizes[:, np.newaxis]).T, mode="r"))


@compiled
def _gram_schmidt(sample: Array, sizes: Array) -> Array:
    """The modified form, whose R is as stable as Householder's."""
    n, m = sample.shape
    stride = -(-m // LANES) * LANES
    basis, triangle = new_scratch(sample, n * stride), np.zeros((n, n))
    for client in range(n):
        own = client * stride
        for at in range(m):
            basis[own + at] = sample[client, at] / sizes[client]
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
