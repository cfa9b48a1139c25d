"""Two small image classifiers that train quickly on a CPU."""

from collections import OrderedDict
from math import prod

from torch import nn


def mlp(shape: tuple[int, ...], classes: int, width: int = 128) -> nn.Module:
    """One hidden layer, for inputs of any shape."""
    return nn.Sequential(
        OrderedDict(
            flatten=nn.Flatten(),
            hidden=nn.Linear(prod(shape), width),
            relu=nn.ReLU(),
            output=nn.Linear(width, classes),
        )
    )


def cnn(shape: tuple[int, ...], classes: int, width: int = 64) -> nn.Module:
    """Two convolutions with BatchNorm and a hidden layer, for (channels, height, width) images."""
    channels, rows, columns = shape
    return nn.Sequential(
        OrderedDict(
            first=_halving_block(channels, 16),
            second=_halving_block(16, 32),
            flatten=nn.Flatten(),
            hidden=nn.Linear(32 * (rows // 4) * (columns // 4), width),
            relu=nn.ReLU(),
            output=nn.Linear(width, classes),
        )
    )


def _halving_block(inputs: int, outputs: int) -> nn.Module:
    # Pooling first leaves the other layers a quarter of the values.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.MaxPool2d(2),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
