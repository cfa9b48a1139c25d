"""One federated run: send, train, aggregate and test, round after round."""

import time
from collections.abc import Callable

from fedspec.parallel.pool import POOL
from fedspec.reference.defence import Context, Reply
from fedspec.reference.errors import TooFewSurvivors
from fedspec.reference.result import Result
from fedspec.simulation.adversary import Adversary
from fedspec.simulation.attacks import Poison
from fedspec.simulation.config import Variant
from fedspec.simulation.defences import HONEST_ONLY, TRUSTED_ONLY, assumed_attackers, make_defence
from fedspec.simulation.methods.examiner import Examiner
from fedspec.simulation.methods.local import Plan
from fedspec.simulation.methods.noise import Noise
from fedspec.simulation.methods.tasks import Job, train_client
from fedspec.simulation.networks import OUTPUT_KEYS, Weights, copy_weights, weights_of
from fedspec.simulation.population import place_attackers, populate
from fedspec.simulation.results import Round, Run, sha256_of
from fedspec.simulation.seeds import stream
from fedspec.simulation.stage import Stage
from fedspec.simulation.trusted import TrustedSet, TrustedTexts
from fedspec.simulation.workspace import shared_models


class Federation:
    def __init__(self, stage: Stage, variant: Variant) -> None:
        self.stage, self.variant, experiment = stage, variant, stage.experiment
        self.population = populate(experiment, stage.train.y, variant.seed)
        network = stage.architecture.build(int(stream(variant.seed, "model").integers(2**63)))
        self.model, trained = weights_of(network), tuple(dict(network.named_parameters()))
        self.statistics_keys = tuple(
            key for key, own in self.model.items() if key not in trained and own.dtype.kind == "f"
        )
        method, noise = (
            stage.method(variant.method),
            Noise(experiment.label_noise, experiment.input_noise),
        )
        plan = Plan(variant.seed, experiment.clients, experiment.rounds, stage.recipe, trained)
        self.job = Job(stage.architecture, method, plan, noise)
        # From here on the model holds the method's notes too, which attackers forge with the rest.
        weights, self.model = self.model, method.first_message(self.model, plan)
        forged = (*trained, *(key for key in self.model if key not in weights))
        self.attackers = place_attackers(experiment, variant.malicious, variant.seed)
        self.adversary = Adversary(stage.attack(variant.attack), self.attackers, forged)
        self.f = assumed_attackers(variant.defence, experiment.cohort, experiment.f)
        options = experiment.options_of(variant.defence)
        defence = make_defence(
            variant.defence, stage.implementation, experiment.cohort, self.f, options
        )
        self.defence = method.server(defence, variant.defence, plan)
        self.state = self.defence.start()
        self.trusted = self._trusted_set()
        self.examiner = Examiner(stage, self.job, self.population, self.model)
        self._slots = shared_models(self.model, experiment.cohort)
        self._aggregation_seconds = self._client_cpu_seconds = 0.0

    def _trusted_set(self) -> TrustedSet:
        stage, held = self.stage, self.population.clients
        kind = TrustedTexts if stage.architecture.name == "text" else TrustedSet
        examples = stage.train.take(self.population.trusted)
        return kind(stage.architecture, examples, stage.recipe, sum(map(len, held)) // len(held))

    def run(self, on_round: Callable[[int], None] = lambda number: None) -> Run:
        started, rounds = time.perf_counter(), []
        for number in range(1, self.stage.experiment.rounds + 1):
            rounds.append(self.play_round(number))
            on_round(number)
        assert rounds[-1].accuracy is not None
        assert rounds[-1].attack_success is not None
        return Run(
            **self.variant._asdict(),
            **self.examiner.final_measures(self.model, rounds),
            accuracy=rounds[-1].accuracy,
            attack_success=rounds[-1].attack_success,
            model_sha256=sha256_of(self.model),
            f=self.f,
            attackers=self.attackers,
            class_counts=self.population.class_counts(self.stage.train.y),
            seconds=time.perf_counter() - started,
            aggregation_seconds=self._aggregation_seconds,
            client_cpu_seconds=self._client_cpu_seconds,
            rounds=rounds,
        )

    def play_round(self, number: int) -> Round:
        clients = self._select(number)
        result, skipped = self._aggregate(self._train(clients, number), number)
        self.model = result.value
        accuracy, attack_success = self._measure(number)
        equal = [1 / len(result.kept) for _ in result.kept]
        return Round(
            round=number,
            accuracy=accuracy,
            attack_success=attack_success,
            selected=clients,
            kept=[clients[position] for position in result.kept],
            weights=[round(weight, 6) for weight in result.weights or equal],
            rejected={clients[position]: why for position, why in result.rejected.items()},
            skipped=skipped,
        )

    def _select(self, number: int) -> list[int]:
        experiment, name = self.stage.experiment, self.variant.defence
        generator = stream(self.variant.seed, "selection", number)
        everyone = range(experiment.clients)
        clients = self.defence.select(self.state, everyone, experiment.cohort, generator)
        if name == HONEST_ONLY:
            return [client for client in clients if client not in self.attackers]
        return [] if name == TRUSTED_ONLY else clients

    def _train(self, clients: list[int], number: int) -> list[Reply]:
        stage, held, seed = self.stage, self.population.clients, self.variant.seed
        sent = {client: self.defence.send(self.state, client, self.model) for client in clients}
        models, idle = dict(zip(clients, self._slots, strict=False)), self.adversary.idle(clients)
        tasks = []
        # The largest go first, so that the workers finish together.
        for client in sorted({*clients} - {*idle}, key=lambda client: -len(held[client])):
            copy_weights(sent[client], models[client])
            poison = self._poison(sent[client], number) if client in self.attackers else None
            given = self.job, client, number, models[client], stage.train, held[client], poison
            tasks.append((train_client, given))
        self._client_cpu_seconds += sum(POOL.run(tasks, stage.workers))
        self.adversary.forge(sent, models, stream(seed, "attack", number))
        return [Reply(client, models[client], len(held[client])) for client in clients]

    def _poison(self, sent: Weights, number: int) -> Poison | None:
        progress, key = (number - 1) / self.stage.experiment.rounds, OUTPUT_KEYS[0]
        return self.adversary.attack.poison(progress, sent[key], self.model[key])

    def _aggregate(self, replies: list[Reply], number: int) -> tuple[Result, str | None]:
        """The round's result, and why it is the previous model if it is."""
        if not replies and self.variant.defence == HONEST_ONLY:
            return Result(self.model, (), {}), "No honest client was drawn."
        generator, started = stream(self.variant.seed, "server", number), time.perf_counter()
        context = Context(self.model, generator, OUTPUT_KEYS, self.trusted, self.statistics_keys)
        try:
            result, self.state = self.defence.aggregate(self.state, replies, context)
        except TooFewSurvivors as error:
            return Result(self.model, (), error.rejected), str(error)
        finally:
            self._aggregation_seconds += time.perf_counter() - started
        return result, "The defence trusted no client." if result.value is self.model else None

    def _measure(self, number: int) -> tuple[float | None, float | None]:
        """Accuracy and attack success, if this is a round to test after."""
        experiment = self.stage.experiment
        if number % experiment.test_every and number < experiment.rounds:
            return None, None
        return self.examiner.accuracy_and_success(self.model, self.adversary.attack)
