"""Each client's summed updates, and the steps that FoolsGold and CONTRA both take on them."""

from collections.abc import Hashable, Sequence

import numpy as np

from fedspec.reference.defences.base import RowsDefence
from fedspec.reference.layout import Array, Model
from fedspec.reference.mean import LARGEST
from fedspec.reference.rows import Rows

Histories = dict[Hashable, Array]


class HistoryDefence(RowsDefence):
    def remember(
        self, histories: Histories, rows: Rows, ids: Sequence[Hashable], model: Model
    ) -> Histories:
        """Hᵢ ← Hᵢ + uᵢ for this round's clients. The others keep their histories."""
        back = -self.vector(model)
        return histories | {
            client: saturating_sum(saturating_sum(rows.row(row), back), histories.get(client, 0))
            for row, client in enumerate(ids)
        }

    def cosines(self, histories: Histories, ids: Sequence[Hashable]) -> Array:
        """cos(Hᵢ, Hⱼ) among this round's clients, with 0 on the diagonal."""
        own = [histories[client] for client in ids]
        cosines: Array = 1 - self.rows(own).offsets(np.zeros_like(own[0])).cosine_distances()
        np.fill_diagonal(cosines, 0)
        return cosines


def saturating_sum(a: Array, b: Array | float) -> Array:
    return saturating(np.add, a, b)


def saturating(operation: np.ufunc, a: Array, b: Array | float, out: Array | None = None) -> Array:
    with np.errstate(over="ignore"):
        result: Array = operation(a, b, out=out)
    return result.clip(-LARGEST, LARGEST, out=result)


def pardon(cosines: Array, suspicion: Array) -> Array:
    """Scale cᵢⱼ by sᵢ/sⱼ where i is less suspect than j, so that a Sybil cannot frame it."""
    own, other = np.maximum(suspicion, 0)[:, np.newaxis], suspicion[np.newaxis]
    return np.asarray(cosines * np.divide(own, other, np.ones_like(cosines), where=own < other))


def confidence(similarity: Array) -> Array:
    """Weights from 0 to 1 that fall steeply with similarity, through a logit.

    Example:
        >>> confidence(np.array([0.0, 0.5, 0.9])).tolist()
        [1.0, 0.5, 0.0]
    """
    novelty = np.clip(1 - similarity, 0, 1)
    if not novelty.any():
        return np.zeros(len(novelty))
    novelty = np.minimum(novelty / novelty.max(), 0.99)
    with np.errstate(divide="ignore"):
        return np.asarray(np.clip(np.log(novelty / (1 - novelty)) + 0.5, 0, 1))
