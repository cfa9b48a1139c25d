"""MetaFed's network: convolution, pooling, multi-head attention and a linear layer."""

from collections import OrderedDict
from math import sqrt

import torch
from torch import nn

GRID = 4
"""Attention runs over GRID × GRID positions, whatever the size of the image."""


def attention(shape: tuple[int, ...], classes: int, width: int = 64, heads: int = 4) -> nn.Module:
    """For (channels, height, width) images. It has no BatchNorm, so it can be trained privately.

    The CMCL paper names the four stages and gives none of their sizes. The second convolution and
    the residual connection round the attention are ours.
    """
    channels, rows, columns = shape
    stride, inner = max(1, round(min(rows, columns) / 16)), max(1, width // 2)
    return nn.Sequential(
        OrderedDict(
            first=_convolution(channels, inner, stride),
            first_pool=nn.MaxPool2d(2, ceil_mode=True),
            first_relu=nn.ReLU(),
            second=_convolution(inner, width, 1),
            second_pool=nn.AdaptiveMaxPool2d(GRID),
            second_relu=nn.ReLU(),
            attention=SelfAttention(width, heads),
            flatten=nn.Flatten(),
            output=nn.Linear(GRID * GRID * width, classes),
        )
    )


class SelfAttention(nn.Module):
    """Adds to each position of a feature map its attention over all the positions.

    It is written in plain products, since fused kernels have no second derivatives.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or width < 1 or width % heads:
            raise ValueError(f"{heads} heads cannot share a width of {width}. Choose a divisor.")
        self.heads = heads
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """From (batch, width, rows, columns) to (batch, positions, width)."""
        tokens = maps.flatten(2).mT
        projected = self.project(tokens).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).contiguous()
        shares = (query @ key.mT / sqrt(query.shape[-1])).softmax(dim=-1)
        mixed: torch.Tensor = self.mix((shares @ value).transpose(1, 2).flatten(2))
        return tokens + mixed


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, 2 * stride + 1, stride, padding=stride)
    # With no normalisation, torch's default weights would shrink the signal at each layer.
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer
