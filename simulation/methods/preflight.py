"""The combinations of method, network and defence that have no meaning, refused before any run."""

import inspect

import torch

from fedspec import models
from fedspec.parallel.learning.network import trainable
from fedspec.reference.errors import SpecError
from fedspec.simulation.errors import BadExperiment
from fedspec.simulation.methods.local import Plan
from fedspec.simulation.networks import Architecture, weights_of
from fedspec.simulation.stage import Stage


def require_runnable_methods(stage: Stage) -> None:
    experiment, network = stage.experiment, _network(stage.architecture)
    plan = Plan(0, experiment.clients, experiment.rounds, stage.recipe, tuple(trainable(network)))
    for name in experiment.method:
        try:
            method = stage.method(name)
            method.first_message(weights_of(network), plan)
            for defence in experiment.defence:
                method.require_fit(network, defence)
        except SpecError as error:
            raise BadExperiment(f"{name}: {error}") from None


def _network(architecture: Architecture) -> torch.nn.Module:
    settings = inspect.signature(getattr(models, architecture.name)).parameters
    for name, _ in architecture.sizes:
        if name not in settings:
            raise BadExperiment(f"{architecture.name} has no {name} to set. Try --model attention.")
    try:
        return architecture.build(seed=0)
    except ValueError as error:
        raise BadExperiment(str(error)) from None
