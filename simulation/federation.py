"""One federated run: send, train, aggregate and test, round after round."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedspec.parallel.pool import POOL
from fedspec.reference.defence import Context, Reply
from fedspec.reference.errors import TooFewSurvivors
from fedspec.simulation.client import Recipe, train_client
from fedspec.simulation.config import Experiment, Variant
from fedspec.simulation.dataset import Examples
from fedspec.simulation.defences import HONEST_ONLY, assumed_attackers, make_defence
from fedspec.simulation.networks import OUTPUT_KEYS, Architecture, copy_weights, weights_of
from fedspec.simulation.population import place_attackers, populate
from fedspec.simulation.results import Round, Run, sha256_of
from fedspec.simulation.seeds import stream
from fedspec.simulation.trusted import TrustedSet
from fedspec.simulation.workspace import Predictor, shared_examples, shared_models


@dataclass(frozen=True)
class Stage:
    """What the runs of one experiment have in common."""

    experiment: Experiment
    architecture: Architecture
    train: Examples
    test: Examples
    implementation: Any
    workers: int


class Federation:
    def __init__(self, stage: Stage, variant: Variant) -> None:
        self.stage, self.variant, experiment = stage, variant, stage.experiment
        self.population = populate(experiment, stage.train.y, variant.seed)
        self.attackers = place_attackers(experiment, variant.malicious, variant.seed)
        self.f = assumed_attackers(variant.defence, experiment.clients, experiment.f)
        self.defence = make_defence(variant.defence, stage.implementation, self.f)
        self.state = self.defence.start()
        first_weights = int(stream(variant.seed, "model").integers(2**63))
        self.model = weights_of(stage.architecture.build(first_weights))
        self.trusted = TrustedSet(stage.architecture, stage.train.take(self.population.trusted))
        self.test = stage.test
        if experiment.validation_size:
            self.test = shared_examples(stage.train.take(self.population.validation))
        self._slots = shared_models(self.model, experiment.clients)
        self._predict = Predictor(stage.architecture, self.model, stage.workers)
        self._aggregation_seconds = 0.0

    def run(self, on_round: Callable[[int], None] = lambda number: None) -> Run:
        started, rounds = time.perf_counter(), []
        for number in range(1, self.stage.experiment.rounds + 1):
            rounds.append(self.play_round(number))
            on_round(number)
        return Run(
            **self.variant._asdict(),
            accuracy=rounds[-1].accuracy,
            attack_success=rounds[-1].attack_success,
            model_sha256=sha256_of(self.model),
            f=self.f,
            attackers=self.attackers,
            seconds=time.perf_counter() - started,
            aggregation_seconds=self._aggregation_seconds,
            rounds=rounds,
        )

    def play_round(self, number: int) -> Round:
        clients = list(range(self.stage.experiment.clients))
        if self.variant.defence == HONEST_ONLY:
            clients = [client for client in clients if client not in self.attackers]
        replies = self._train(clients, number)
        generator = stream(self.variant.seed, "server", number)
        context = Context(self.model, generator, OUTPUT_KEYS, self.trusted)
        started, skipped, kept = time.perf_counter(), None, tuple[int, ...]()
        try:
            result, self.state = self.defence.aggregate(self.state, replies, context)
            self.model, kept, rejected = result.value, result.kept, result.rejected
        except TooFewSurvivors as error:
            skipped, rejected = str(error), error.rejected
        self._aggregation_seconds += time.perf_counter() - started
        accuracy, attack_success = self._measure()
        return Round(
            round=number,
            accuracy=accuracy,
            attack_success=attack_success,
            kept=[clients[position] for position in kept],
            rejected={clients[position]: why for position, why in rejected.items()},
            skipped=skipped,
        )

    def _train(self, clients: list[int], number: int) -> list[Reply]:
        stage, settings, held = self.stage, self.stage.experiment, self.population.clients
        recipe = Recipe(
            settings.local_epochs, settings.batch_size, settings.learning_rate, settings.momentum
        )
        tasks = []
        # The largest go first, so that the workers finish together.
        for client in sorted(clients, key=lambda client: -len(held[client])):
            model, relabel = self._slots[client], np.arange(stage.architecture.classes)
            copy_weights(self.defence.send(self.state, client, self.model), model)
            if client in self.attackers:
                relabel[list(settings.labels)] = settings.labels[::-1]
            generator = stream(self.variant.seed, "client", number, client)
            arguments = (stage.architecture, recipe, model, stage.train, held[client], relabel)
            tasks.append((train_client, (*arguments, generator)))
        POOL.run(tasks, stage.workers)
        return [Reply(client, self._slots[client], len(held[client])) for client in clients]

    def _measure(self) -> tuple[float, float]:
        """Accuracy, and the share of either swapped class that is taken for the other."""
        predicted, y = self._predict(self.model, self.test.x), self.test.y
        a, b = self.stage.experiment.labels
        swapped = np.concatenate([predicted[y == a] == b, predicted[y == b] == a])
        return float(np.mean(predicted == y)), float(swapped.mean())
