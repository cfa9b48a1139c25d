"""Krum's choice, made on estimated distances wherever their error cannot change it."""

import numpy as np

from fedspec.parallel.copies import originals
from fedspec.parallel.distances import careful_distances, estimate_distances
from fedspec.parallel.tiles import Tiles
from fedspec.reference.krum import lowest, scores
from fedspec.reference.layout import Array


def lowest_scoring(tiles: Tiles, f: int, m: int) -> Array:
    """The m clients that careful distances would select, ascending."""
    estimate = estimate_distances(tiles)
    if m == tiles.n:
        return np.arange(m)
    slack = tiles.n * estimate.absolute
    with np.errstate(over="ignore"):
        estimated = scores(estimate.distances, f)
        at_most = estimated * (1 + estimate.relative) + slack
        at_least = np.minimum(estimated, estimate.ceiling) * (1 - estimate.relative) - slack
    surely_in = at_most < np.partition(at_least, m)[m]
    surely_out = at_least > np.partition(at_most, m - 1)[m - 1]
    kept, unsure = np.flatnonzero(surely_in), np.flatnonzero(~surely_in & ~surely_out)
    places = m - len(kept)
    if 0 < places < len(unsure):
        unsure = unsure[lowest(_careful_scores(tiles, unsure, estimate.distances, f), places)]
    return np.sort(np.concatenate([kept, unsure[:places]]))


def _careful_scores(tiles: Tiles, rows: Array, estimates: Array, f: int) -> Array:
    """Values that rank the given clients as their scores do. Copies are scored once."""
    distinct, which = np.unique(originals(tiles, rows, estimates[rows]), return_inverse=True)
    if len(distinct) == 1:
        return which
    pairs = np.stack([np.repeat(distinct, tiles.n), np.tile(range(tiles.n), len(distinct))], axis=1)
    ranked: Array = scores(careful_distances(tiles, pairs).reshape(-1, tiles.n), f)[which]
    return ranked
