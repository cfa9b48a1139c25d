"""An experiment from start to end: check it, run each variant, and save the results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedspec import parallel
from fedspec.parallel.pool import POOL
from fedspec.parallel.tuning import tuned
from fedspec.simulation import catalogue
from fedspec.simulation.config import Experiment, Variant
from fedspec.simulation.dataset import Dataset
from fedspec.simulation.defences import HONEST_ONLY, assumed_attackers
from fedspec.simulation.errors import BadExperiment
from fedspec.simulation.federation import Federation, Stage
from fedspec.simulation.networks import Architecture
from fedspec.simulation.population import populate
from fedspec.simulation.results import Summary, finished_runs, start_summary
from fedspec.simulation.workspace import shared_examples

Progress = Callable[[Variant, int, int], None]
"""Told the variant that is running, how many runs came before it, and its rounds so far."""


def run_experiment(
    experiment: Experiment,
    out: Path | None = None,
    workers: int | None = None,
    implementation: Any = parallel,
    progress: Progress = lambda *_: None,
) -> Summary:
    """Run every variant, saving `summary.json` in `out` after each. Finished runs are skipped."""
    workers = tuned(workers, None, "auto").workers
    data = catalogue.load(experiment.dataset, experiment.data_dir)
    _require_runnable(experiment, data)
    summary = start_summary(experiment, data)
    if out is not None:
        summary.runs = finished_runs(out, summary)
        out.mkdir(parents=True, exist_ok=True)
    stage = make_stage(experiment, data, implementation, workers)
    for variant in experiment.variants()[len(summary.runs) :]:
        on_round = partial(progress, variant, len(summary.runs))
        on_round(0)
        summary.runs.append(Federation(stage, variant).run(on_round))
        if out is not None:
            summary.save(out)
    return summary


def make_stage(experiment: Experiment, data: Dataset, implementation: Any, workers: int) -> Stage:
    POOL.start(min(workers, experiment.clients))
    rows, columns, channels = data.train.x.shape[1:]
    shape = (channels, rows, columns)
    architecture = Architecture(experiment.model, shape, data.classes, *data.centre_and_spread)
    train, test = shared_examples(data.train), shared_examples(data.test)
    return Stage(experiment, architecture, train, test, implementation, workers)


def _require_runnable(experiment: Experiment, data: Dataset) -> None:
    """Raise now whatever any run of the sweep would raise later."""
    for defence in experiment.defence:
        assumed_attackers(defence, experiment.clients, experiment.f)
    everyone = experiment.attackers(max(experiment.malicious)) == experiment.clients
    if everyone and HONEST_ONLY in experiment.defence:
        raise BadExperiment(f"{HONEST_ONLY} needs an honest client. Lower --malicious.")
    if max(experiment.labels) >= data.classes:
        raise BadExperiment(
            f"labels must be classes of the data set, from 0 to {data.classes - 1}."
        )
    for seed in experiment.seed:
        validation = populate(experiment, data.train.y, seed).validation
        tested = data.train.y[validation] if len(validation) else data.test.y
        if not np.isin(tested, experiment.labels).any():
            raise BadExperiment(f"No example to test on has either label of {experiment.labels}.")
