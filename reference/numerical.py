"""The `numerical` mode: elimination in float64, with a tolerance for rounding."""

import numpy as np

from fedspec.reference.gauss_jordan import Echelon, gauss_jordan
from fedspec.reference.layout import Array

EPS64 = float(np.finfo(np.float64).eps)
CAP = 1e-5


def eliminate_numerical(
    matrix: Array, eps: float, sizes: Array | None = None, leeway: float = 1
) -> Echelon:
    """Reduce a matrix whose entries were rounded to a dtype with machine epsilon `eps`.

    `sizes` are the columns' largest magnitudes, to be given if `matrix` is only some of the rows.
    `leeway` multiplies the threshold, to find out whether a decision was close.
    """
    if sizes is None:
        sizes = np.abs(matrix).max(axis=0)
    # Scaling each column by its own power of two is exact, and keeps every step in range.
    scaled_sizes, exponents = np.frexp(sizes.astype(np.float64))
    scaled = np.ldexp(matrix.astype(np.float64), -exponents)

    def tolerance(column: int, pivots: list[int], coefficients: Array) -> float:
        limit = threshold(scaled_sizes[column], scaled_sizes[pivots], coefficients, eps)
        return leeway * float(limit)

    with np.errstate(over="ignore", invalid="ignore"):
        return unscale(gauss_jordan(scaled, tolerance), exponents)


def threshold(size: Array, pivot_sizes: Array, coefficients: Array, eps: float) -> Array:
    """The largest residual at which a column x counts as a combination Σ cₖ·xₖ of K pivot columns.

        min( (8·eps + 2K·eps₆₄) · (‖x‖∞ + Σ |cₖ|·‖xₖ‖∞),  10⁻⁵·‖x‖∞ )

    The residual and the coefficients c are `gauss_jordan`'s. The norms are those of the columns as
    given. eps₆₄ = 2⁻⁵², and eps is that for float64 input and 2⁻²³ for any narrower dtype.

    The sum is there because a − b inherits the rounding of a and b, however small it is itself.
    The cap keeps ill-conditioned early columns, whose coefficients are huge, from pushing later
    ones out. Nothing grows with the number of rows.
    """
    magnitude = size + pivot_sizes @ np.abs(coefficients)
    limit: Array = np.fmin(rounding(eps, len(pivot_sizes)) * magnitude, CAP * size)
    return limit


def rounding(eps: float, pivots: int) -> float:
    """The relative error to allow: the input's own, and that of each step of the elimination."""
    return 8 * eps + 2 * pivots * EPS64


def unscale(echelon: Echelon, exponents: Array) -> Echelon:
    """The reduced form of the matrix as it was before its columns were scaled."""
    shifts = exponents - exponents[echelon.columns, np.newaxis]
    return echelon._replace(reduced=np.ldexp(echelon.reduced, shifts))
