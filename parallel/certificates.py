"""Proofs, from a sample of the coordinates, that clients are independent.

A client's distance from a span is at least its distance on any subset of the coordinates. A failed
proof says nothing, and the full elimination decides.
"""

import numpy as np

from fedspec.parallel.intrinsics import compiled
from fedspec.reference.layout import Array
from fedspec.reference.numerical import CAP, EPS64, rounding

PRIME = 2**31 - 1


def surely_independent(sample: Array, sizes: Array, eps: float) -> bool:
    """Whether the `numerical` mode is bound to keep all these clients, with a factor 2 to spare."""
    n, m = sample.shape
    if m < n or n == 0:
        return not n
    triangle = _triangle(sample, sizes)
    # Each client's residual r, in units of its size, has ‖r‖∞ ≥ its root mean square on the sample.
    least_residual = np.abs(triangle.diagonal()).min() / np.sqrt(m)
    if least_residual < EPS64:
        return False
    # Whatever the coefficients c are, 1 + Σ|cₖ| ≤ leverage · ‖r‖∞.
    with np.errstate(all="ignore"):
        leverage = np.sqrt(m) * np.linalg.norm(np.linalg.inv(triangle), axis=1).sum()
    trusted = (1 - leverage * 8 * n**2 * EPS64) / 2  # What the elimination's own rounding leaves.
    return bool(trusted > leverage * rounding(eps, n) or trusted * least_residual > CAP)


def look_independent(sample: Array, sizes: Array) -> Array:
    """A guess at which float32 clients the `numerical` mode keeps."""
    residuals = np.abs(_triangle(sample, sizes).diagonal()) / np.sqrt(sample.shape[1])
    return np.asarray(residuals > CAP / 20)


def _triangle(sample: Array, sizes: Array) -> Array:
    return np.asarray(np.linalg.qr((sample / sizes[:, np.newaxis]).T, mode="r"))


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
