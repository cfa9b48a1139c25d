"""`reference.rows.Rows` over tiles."""

import numpy as np

from fedspec.parallel import averages
from fedspec.parallel.offsets import TiledOffsets
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import Array
from fedspec.reference.offsets import Offsets
from fedspec.reference.rows import Rows


class TiledRows(Rows):
    def __init__(self, tiles: Tiles) -> None:
        super().__init__(tiles.cohort)
        self._tiles = tiles

    def row(self, row: int) -> Array:
        return averages.average_of(self._tiles, [row], dtype=np.float64)

    def median(self) -> Array:
        return averages.average_middle(self._tiles, (len(self) - 1) // 2, np.float64)

    def average(self, weights: Array) -> Array:
        used = np.flatnonzero(weights)
        return averages.average_of(self._tiles, used, weights[used])

    def offsets(self, origin: Array) -> Offsets:
        return TiledOffsets(self._tiles, origin)
