"""What the runs of one experiment have in common."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fedspec.parallel.pool import POOL
from fedspec.reference.attacks import stamp_image, stamp_text
from fedspec.simulation.attacks import ATTACKS, Attack, Trigger
from fedspec.simulation.client import Recipe
from fedspec.simulation.config import Experiment
from fedspec.simulation.dataset import Dataset, Examples
from fedspec.simulation.methods.base import Method
from fedspec.simulation.methods.names import method_named
from fedspec.simulation.networks import Architecture
from fedspec.simulation.workspace import shared_examples


@dataclass(frozen=True)
class Stage:
    experiment: Experiment
    architecture: Architecture
    train: Examples
    test: Examples
    trigger: Trigger
    implementation: Any
    workers: int

    @property
    def recipe(self) -> Recipe:
        own = self.experiment
        return Recipe(own.local_epochs, own.batch_size, own.learning_rate, own.momentum)

    def method(self, name: str) -> Method:
        return method_named(name, self.experiment.options.get(name, {}))

    def attack(self, name: str) -> Attack:
        own = self.experiment
        return ATTACKS[name](self.architecture.classes, own.labels, self.trigger, own.strength)


def make_stage(experiment: Experiment, data: Dataset, implementation: Any, workers: int) -> Stage:
    POOL.start(min(workers, experiment.clients))
    model = experiment.model or ("text" if data.words else "mlp")
    sizes = tuple(experiment.model_dump(include={"width", "heads"}, exclude_none=True).items())
    architecture = Architecture(
        model, data.shape, data.classes, *data.centre_and_spread, experiment.device, sizes
    )
    train, test = shared_examples(data.train), shared_examples(data.test)
    return Stage(experiment, architecture, train, test, _trigger(data), implementation, workers)


def _trigger(data: Dataset) -> Trigger:
    if data.words:
        return partial(stamp_text, word=data.words - 1)  # The rarest.
    return partial(stamp_image, brightest=data.train.x.max())
