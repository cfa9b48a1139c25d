"""`reference.rows.Rows` over tiles."""

import numpy as np
from numpy.typing import DTypeLike

from fedspec.parallel.averages import average, average_of
from fedspec.parallel.offsets import TiledOffsets
from fedspec.parallel.sorting import average_middle
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import Array
from fedspec.reference.offsets import Offsets
from fedspec.reference.rows import Rows


class TiledRows(Rows):
    """A caller whose one step is its result can have that step in a narrower `step_dtype`."""

    def __init__(self, tiles: Tiles, step_dtype: DTypeLike = np.float64) -> None:
        super().__init__(tiles.cohort)
        self._tiles, self._step_dtype = tiles, step_dtype

    def row(self, row: int) -> Array:
        return self._tiles.to_numpy(average_of(self._tiles, [row], np.float64))

    def median(self) -> Array:
        return self._tiles.to_numpy(average_middle(self._tiles, (len(self) - 1) // 2, np.float64))

    def average(self, weights: Array) -> Array:
        used = np.flatnonzero(weights)
        return self._tiles.to_numpy(average(self._tiles, weights[used], used)[0])

    def offsets(self, origin: Array) -> Offsets:
        return TiledOffsets(self._tiles, origin, self._step_dtype)
