"""The reduced form of the d × n matrix, by the cheapest route that is sure to be right."""

from fractions import Fraction

import numpy as np

from fedspec.parallel.certificates import independent_coordinates, surely_independent
from fedspec.parallel.copies import originals
from fedspec.parallel.elimination import eliminate_numerical
from fedspec.parallel.loading import gather, matrix, sample_columns
from fedspec.parallel.rational import eliminate_exact
from fedspec.parallel.tiles import Tiles
from fedspec.reference.gauss_jordan import Echelon
from fedspec.reference.layout import Array
from fedspec.reference.rref import Mode, eliminate


def find_echelon(tiles: Tiles, mode: Mode, sizes: Array) -> Echelon:
    """As `reference.rref.eliminate`, except that a proof from a sample names no pivot rows."""
    layout = tiles.cohort.layout
    if mode == "printed":
        return eliminate(matrix(tiles, np.zeros(tiles.n, np.int64)).T, mode, layout)
    columns, everyone = sample_columns(tiles), np.arange(tiles.n)
    sample = gather(tiles, columns)
    original = originals(tiles, everyone, sample)
    distinct = np.flatnonzero((original == everyone) & (sizes > 0))
    if mode == "exact":
        coordinates = columns[independent_coordinates(sample[distinct])]
        if len(coordinates) < len(distinct):
            return eliminate_exact(tiles, coordinates)
    elif len(distinct) and not surely_independent(sample[distinct], sizes[distinct], layout.eps):
        return eliminate_numerical(tiles, sizes)
    # Each client is a pivot, a copy of one, or zero.
    one, zero = (Fraction(1), Fraction(0)) if mode == "exact" else (1.0, 0.0)
    reduced = np.where(distinct[:, np.newaxis] == original, np.array(one), np.array(zero))
    return Echelon(reduced, distinct.tolist(), [])
