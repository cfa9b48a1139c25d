"""Finding clients that are exact copies of earlier ones, as Sybils often are."""

import numpy as np

from fedspec.parallel.distances import careful_distances
from fedspec.parallel.tiles import Tiles
from fedspec.reference.layout import Array


def originals(tiles: Tiles, rows: Array, fingerprints: Array) -> Array:
    """For each of `rows`, an earlier row proved equal to it, or else itself.

    Only rows with equal fingerprints are compared in full, each with the first of its kind.
    """
    first: dict[bytes, int] = {}
    found = np.array(
        [
            first.setdefault(mark.tobytes(), row)
            for row, mark in zip(rows, fingerprints, strict=True)
        ]
    )
    suspects = np.flatnonzero(found != rows)
    if len(suspects):
        pairs = np.stack([rows[suspects], found[suspects]], axis=1)
        different = suspects[careful_distances(tiles, pairs) != 0]
        found[different] = rows[different]
    return found
