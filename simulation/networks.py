"""Running a torch network on a model that is held as NumPy arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from fedspec import models
from fedspec.reference.layout import Array

Weights = dict[str, Array]


@dataclass(frozen=True)
class Architecture:
    """All that a worker needs to build the network and feed it."""

    name: str
    shape: tuple[int, ...]
    classes: int
    centre: float
    spread: float
    device: str = "cpu"
    sizes: tuple[tuple[str, int], ...] = ()
    """The width and the heads, by name, where they are not the network's own."""

    output_keys: tuple[str, ...] = ("output.weight", "output.bias")
    """The tensors whose first axis is the class, the weights first."""

    def build(self, seed: int) -> nn.Module:
        """A new network on the CPU, so that a seed gives the same start on every device."""
        with seeded(seed):
            make = getattr(models, self.name)
            network: nn.Module = make(self.shape, self.classes, **dict(self.sizes))
        # Convolutions run faster with the channels last, as our images are.
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network

    def inputs(self, x: Array) -> torch.Tensor:
        if self.name == "text":
            return torch.tensor(x, device=self.device)
        standard = torch.from_numpy(x.astype(np.float32)).to(self.device)
        return standard.sub_(self.centre).div_(self.spread).movedim(-1, 1)

    def holding(self, weights: Weights) -> nn.Module:
        """This process's one instance of the network, set to the given weights."""
        network = _instance(self)
        for key, tensor in network.state_dict().items():
            tensor.copy_(torch.from_numpy(np.require(weights[key], requirements="W")))
        return network


@lru_cache(maxsize=1)
def _instance(architecture: Architecture) -> nn.Module:
    return architecture.build(seed=0).to(architecture.device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """New layers and dropout draw from torch's global generators, which are left as they were."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def repeatable() -> Iterator[None]:
    """One thread and fixed algorithms, so that the bits do not depend on the machine's load."""
    threads, fixed = torch.get_num_threads(), torch.backends.cudnn.deterministic
    torch.set_num_threads(1)
    torch.backends.cudnn.deterministic = True
    try:
        with seeded(0):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.backends.cudnn.deterministic = fixed


def weights_of(network: nn.Module) -> Weights:
    """The network's tensors. On the CPU they are views, which change when it does."""
    return {key: tensor.numpy(force=True) for key, tensor in network.state_dict().items()}


def trained_keys(network: nn.Module) -> tuple[str, ...]:
    """The tensors that SGD moves. One that two layers share is there under both its names."""
    named = network.named_parameters(remove_duplicate=False)
    return tuple(key for key, parameter in named if parameter.requires_grad)


def copy_weights(source: Weights, target: Weights) -> None:
    for key, array in target.items():
        array[...] = source[key]
