"""FLTrust: trust each update as far as it points the way that the server's own does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedspec.reference.defence import Context, Reply, State
from fedspec.reference.defences.base import RowsDefence, unchanged, with_weights
from fedspec.reference.result import Result


@dataclass(frozen=True)
class FLTrust(RowsDefence):
    """The updates, scaled to the length of the server's update u₀ and weighted by their cosine.

        Tᵢ = max(0, cos(uᵢ, u₀));   u = Σ Tᵢ·(‖u₀‖/‖uᵢ‖)·uᵢ / Σ Tᵢ

    The server gets u₀ by training on its trusted set as a client would. There is no state.

    Preconditions: n ≥ 1, and a trusted set. Ties: if every Tᵢ is 0, the model stays.

    Guarantee: with any number of attackers, ‖u‖ ≤ ‖u₀‖ and ⟨u, u₀⟩ ≥ 0.

    Example:
        >>> from types import SimpleNamespace
        >>> trusted = SimpleNamespace(labels=[0], train=lambda model, generator: [1.0, 0.0])
        >>> context = Context([0.0, 0.0], np.random.default_rng(0), trusted=trusted)
        >>> replies = [Reply("a", [3.0, 0.0]), Reply("b", [-100.0, 0.0])]
        >>> FLTrust().aggregate(None, replies, context)[0].value
        array([1., 0.])

    Source: FLTrust, as in SAFEFL.
    """

    def aggregate(
        self, state: State, replies: Sequence[Reply], context: Context
    ) -> tuple[Result, State]:
        trusted = context.require_trusted("FLTrust")
        rows, _ = self.screened(replies, context)
        own = trusted.train(context.model, context.generator)
        models = [replies[position].model for position in rows.cohort.positions]
        together = self.rows([*models, own], context.model)
        if len(together) == len(rows):  # The server's own training diverged.
            return unchanged(rows, context), state
        offsets = together.offsets(self.vector(context.model))
        trust = np.maximum(0, 1 - offsets.cosine_distances()[-1, :-1])
        if not trust.any():
            return unchanged(rows, context), state
        value = offsets.step(np.append(trust / trust.sum(), 0), unit=offsets.lengths[-1])
        return self.with_statistics(with_weights(rows, value, trust), replies, context), state
