"""An experiment from start to end: check it, run each variant, and save the results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fedspec import parallel
from fedspec.parallel.tuning import tuned
from fedspec.simulation.config import Experiment, Variant
from fedspec.simulation.data import catalogue
from fedspec.simulation.federation import Federation
from fedspec.simulation.preflight import require_runnable
from fedspec.simulation.results import Summary, finished_runs, start_summary
from fedspec.simulation.stage import make_stage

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
    stage = make_stage(experiment, data, implementation, workers)
    require_runnable(stage, data)
    summary = start_summary(experiment, data)
    if out is not None:
        summary.runs = finished_runs(out, summary)
        out.mkdir(parents=True, exist_ok=True)
    for variant in experiment.variants()[len(summary.runs) :]:
        on_round = partial(progress, variant, len(summary.runs))
        on_round(0)
        summary.runs.append(Federation(stage, variant).run(on_round))
        if out is not None:
            summary.save(out)
    return summary
