"""A client that trains on swapped labels is an honest client with two output rows swapped.

Once the server knows the pair, it swaps those rows in the model that it sends to that client, and
swaps them back in the reply. The pair of classes a < b has the number a·K + b.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fedspec.reference.defences.suspicion import Suspicion
from fedspec.reference.layout import Array

SUSPECT = 0.15
"""The cautious suspicion at which any pair is toggled."""

DOUBTFUL = 0.05
"""The plain suspicion that is enough for a pair in which `WITNESSES` clients are implicated."""

WITNESSES = 2

FADING = 0.9
"""What is left of a remembered suspicion after a round, so that no verdict stands for ever."""

NO_PAIR = -1


@dataclass(frozen=True, eq=False)
class Alignment:
    """What the server knows of one client's labels."""

    order: Array
    """Row r of the output layer that it is sent is row order[r] of the global one."""

    otherwise: dict[int, float] = field(default_factory=dict)
    """For each pair that has been toggled, the plain suspicion on the other side of the toggle."""

    on_trial: int = NO_PAIR
    """The pair that was toggled in its last round, unless that only undid a trial."""

    def swapped(self) -> list[int]:
        return [a * len(self.order) + b for a, b in enumerate(self.order.tolist()) if a < b]

    def implicated(self, found: Suspicion) -> list[int]:
        """The pairs that this client has swapped, and the one that it is suspected of."""
        suspected = [int(found.cautious.argmax())] if found.cautious.max() > SUSPECT else []
        return sorted({*self.swapped(), *suspected})

    def reviewed(self, found: Suspicion, contested: Array) -> tuple["Alignment", float]:
        """The next alignment, and the doubt on this reply: how far a suspicion passes its bar.

        A toggle is a trial, which is undone next round unless it has cleared the client. A client
        that undoes the realignment is doubted on both sides of the toggle, round after round.
        """
        plain, watched, trial = found.plain.ravel(), contested.ravel().copy(), self.on_trial
        watched[self.swapped() + [trial] * (trial != NO_PAIR)] = True
        excess = np.where(watched, plain - DOUBTFUL, found.cautious.ravel() - SUSPECT)
        doubt = max(0.0, float(excess.max()))
        otherwise = {pair: FADING * own for pair, own in self.otherwise.items() if own > DOUBTFUL}
        if trial != NO_PAIR and plain[trial] > min(DOUBTFUL, self.otherwise[trial]):
            return Alignment(self.toggled(trial), otherwise | {trial: float(plain[trial])}), doubt
        excess[[pair for pair, own in self.otherwise.items() if own >= plain[pair]]] = 0
        if excess[pair := int(excess.argmax())] > 0:
            return Alignment(
                self.toggled(pair), otherwise | {pair: float(plain[pair])}, pair
            ), doubt
        return Alignment(self.order, otherwise), doubt

    def toggled(self, pair: int) -> Array:
        return np.asarray(swapping(pair, len(self.order))[self.order])


def swapping(pair: int, classes: int) -> Array:
    order, (a, b) = np.arange(classes), divmod(pair, classes)
    order[[a, b]] = b, a
    return order


def contested_pairs(implicated: Sequence[list[int]], classes: int) -> Array:
    pairs = np.array([pair for own in implicated for pair in own], np.int64)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes) >= WITNESSES
