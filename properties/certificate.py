"""Whether a point is the geometric median, told from the point alone."""

from decimal import Decimal

import numpy as np

from fedspec.properties.selections import EXACT_UP_TO
from fedspec.reference.layout import Array

BALANCE = 1e-6
"""The pull that each client may leave unbalanced: ten times what the definition stops at."""
CONTACT = 1e-7
"""A client within this many radii is at the point: ten times the definition's smoothing."""


def wide(values: Array, like: Array) -> Array:
    """The values as decimals, which cannot overflow, or as float64 beside a large input."""
    if like.size > EXACT_UP_TO:
        return np.asarray(values, np.float64)
    return np.asarray(np.frompyfunc(Decimal, 1, 1)(np.asarray(values, np.float64)), object)


def lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt((vectors * vectors).sum(axis=-1)))


def imbalance(rows: Array, point: Array) -> float:
    """The net pull on the point, over the most that a minimiser may show. At most 1 passes.

        ‖Σ (xᵢ − z)/‖xᵢ − z‖‖ ≤ the number of clients at z,  summed over the others

    Each client pulls with strength 1 however far away it is, so no outlier widens the test.
    """
    n, limits, z = len(rows), np.finfo(rows.dtype), wide(point, rows)
    arithmetic = min(float(limits.eps), float(np.finfo(np.float32).eps)) * (n + 4)
    shares = [float(limits.eps) + arithmetic, CONTACT + arithmetic, limits.smallest_subnormal]
    of_point, of_radius, underflow = wide(np.array(shares), rows)
    distances = np.array([lengths(wide(row, rows) - z)[()] for row in rows])
    blur = of_point * lengths(z) + of_radius * np.sort(distances)[n // 2] + underflow * len(z)
    apart = np.flatnonzero(distances > blur)
    pull = sum(((wide(rows[at], rows) - z) / distances[at] for at in apart), start=0 * z)
    # Moving z by `blur` turns the direction of a client at distance r by at most 2·blur/r.
    allowed = n - len(apart) + float((2 * blur / distances[apart]).sum()) + n * BALANCE
    return float(lengths(pull)) / allowed
