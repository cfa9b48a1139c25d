"""The one protocol through which a run talks to every defence."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fedspec.reference.layout import Array, Model
from fedspec.reference.result import Result

State = Any
"""What a defence remembers between rounds. It is passed in and returned, and never changed."""


@dataclass(frozen=True, eq=False)
class Reply:
    client_id: Hashable
    """The same for one client in every round."""

    model: Model

    count: Any = 1
    """How many examples the client says that it has."""


class Trusted(Protocol):
    """The server's few clean examples, as plain functions of a model."""

    @property
    def labels(self) -> Array: ...

    def logits(self, model: Model) -> Array:
        """One row for each example, and one column for each class."""

    def loss(self, model: Model) -> float:
        """The mean cross-entropy."""

    def gradient(self, model: Model) -> Model:
        """The gradient of `loss`, in the model's layout."""


@dataclass(frozen=True, eq=False)
class Context:
    """What the server knows in a round. It never knows who the attackers are."""

    model: Model
    """The global model that the round started from."""

    generator: np.random.Generator

    output_keys: tuple[Hashable, ...] = ()
    """The tensors of the output layer, whose first axis is the class."""

    trusted: Trusted | None = None


class Defence:
    """A defence overrides `aggregate`; the others suit one that remembers and alters nothing."""

    def start(self) -> State:
        return None

    def send(self, state: State, client_id: Hashable, model: Model) -> Model:
        """The model that this client is to train from."""
        return model

    def aggregate(
        self, state: State, replies: Sequence[Reply], context: Context
    ) -> tuple[Result, State]:
        """The next global model, with positions counted in `replies`, and the next state."""
        raise NotImplementedError
