"""A server's network and its few clean examples, for the defences that need them."""

from torch import nn

from fedspec.simulation.client import Recipe
from fedspec.simulation.own.data import Labelled, as_given
from fedspec.simulation.own.network import (
    OwnArchitecture,
    fitted,
    float_type,
    maker_of,
)
from fedspec.simulation.trusted import TrustedSet


class TrustedExamples(TrustedSet):
    """`examples` is a pair (inputs, labels) or a torch `Dataset`, as the network takes them.

    The network itself is never changed. Only FLTrust trains on the examples, by SGD: give it about
    as many `steps` as a node takes in a round, and the nodes' other settings.
    """

    def __init__(
        self,
        network: nn.Module,
        examples: Labelled,
        *,
        steps: int = 20,
        batch_size: int = 32,
        learning_rate: float = 0.02,
        momentum: float = 0.9,
    ) -> None:
        make = maker_of(network)
        held = as_given(examples, "the trusted set", float_type(own := make(seed=0)))
        architecture = OwnArchitecture("own", (), 0, 0, 1, make=make, standardised=False)
        architecture = fitted(architecture, held, "The trusted set")
        recipe = Recipe(1, batch_size, learning_rate, momentum)
        super().__init__(architecture, held, recipe, client_size=steps * batch_size)
        self.output_keys, self.state_keys = architecture.output_keys, set(own.state_dict())
