"""Any `nn.Module` as a function of its parameters, with its features in view."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedspec.reference.errors import BadInput, BadParameter

Parameters = dict[str, Tensor]
"""Tensors under the names of `named_parameters`: the parameters, or a gradient."""

Loss = Callable[[Parameters], Tensor]
Batch = tuple[Tensor, Tensor]
"""Inputs and labels."""


def trainable(network: nn.Module) -> Parameters:
    """The parameters that are not frozen."""
    found: Parameters = {k: p for k, p in network.named_parameters() if p.requires_grad}
    if not found:
        raise BadInput("The network has no parameter that requires a gradient.")
    return found


def logits_of(network: nn.Module, inputs: Tensor, parameters: Parameters | None = None) -> Tensor:
    """The network's output, with `parameters` standing in for its own."""
    logits: Tensor = (
        network(inputs) if parameters is None else functional_call(network, parameters, (inputs,))
    )
    return logits


def forward(
    network: nn.Module,
    inputs: Tensor,
    parameters: Parameters | None = None,
    layer: str | None = None,
) -> tuple[Tensor, Tensor]:
    """The B × p features and the logits.

    The features are what enters the submodule named `layer`; by default, the last `nn.Linear`
    that the network declares.
    """
    seen: list[Tensor] = []
    with _find(network, layer).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        logits = logits_of(network, inputs, parameters)
    if not seen:
        raise BadParameter("The network never called its feature layer. Name another as `layer`.")
    return seen[-1].flatten(1), logits


def gradient_of(
    loss: Tensor, parameters: Parameters, create_graph: bool = False, retain_graph: bool = False
) -> Parameters:
    """Dense tensors, with zeros for a parameter that the loss does not use."""
    found = torch.autograd.grad(
        loss,
        list(parameters.values()),
        retain_graph=retain_graph or create_graph,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return {k: g.to_dense() if g.is_sparse else g for k, g in zip(parameters, found, strict=True)}


def moved(parameters: Parameters, direction: Parameters, distance: float) -> Parameters:
    """parameters + distance·direction, as new variables with no history."""
    return {
        key: p.detach().add(direction[key].detach(), alpha=distance).requires_grad_()
        for key, p in parameters.items()
    }


def require_like(name: str, tensors: Mapping[str, Tensor], parameters: Parameters) -> None:
    for key, parameter in parameters.items():
        if key not in tensors or tensors[key].shape != parameter.shape:
            raise BadInput(f"{name} needs a tensor {key!r} of shape {tuple(parameter.shape)}.")


def _find(network: nn.Module, layer: str | None) -> nn.Module:
    if layer is not None:
        try:
            return network.get_submodule(layer)
        except AttributeError as error:
            raise BadParameter(f"The network has no layer named {layer!r}.") from error
    linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise BadParameter("The network has no nn.Linear. Name the features' reader as `layer`.")
    return linear[-1]
