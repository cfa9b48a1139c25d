"""The same rules in other libraries. Each prepares its input, then returns the call to time."""

import importlib
import importlib.util
import logging
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedspec.reference.layout import Array

Call = Callable[[], Any]
Peer = Callable[[str, Array, int], Call]

# Flower reports usage and checks for updates unless these are set before it is imported.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")


def flower_functions(rule: str, rows: Array, f: int) -> Call:
    from flwr.server.strategy import aggregate

    results, n = [([row], 1) for row in rows], len(rows)
    calls: dict[str, Call] = {
        "mean": partial(aggregate.aggregate, results),
        "median": partial(aggregate.aggregate_median, results),
        "trimmed_mean": partial(aggregate.aggregate_trimmed_avg, results, (f + 1e-9) / n),
        "krum": partial(aggregate.aggregate_krum, results, f, 0),
        "multi_krum": partial(aggregate.aggregate_krum, results, f, n - f),
    }
    return calls[rule]


def flower_strategies(rule: str, rows: Array, f: int) -> Call:
    from flwr import app
    from flwr.serverapp import strategy

    logging.getLogger("flwr").setLevel(logging.ERROR)
    n, replies = len(rows), []
    for node, row in enumerate(rows):
        metrics = app.MetricRecord({"num-examples": 1})
        content = app.RecordDict({"arrays": app.ArrayRecord([row]), "metrics": metrics})
        metadata = app.Metadata(1, "", node, 0, "", "", 0.0, 1e9, "train")
        replies.append(app.Message(content, metadata=metadata))
    makers: dict[str, Call] = {
        "mean": strategy.FedAvg,
        "median": strategy.FedMedian,
        "trimmed_mean": partial(strategy.FedTrimmedAvg, beta=(f + 1e-9) / n),
        "krum": partial(strategy.Krum, num_malicious_nodes=f),
        "multi_krum": partial(strategy.MultiKrum, num_malicious_nodes=f, num_nodes_to_select=n - f),
    }
    return partial(makers[rule]().aggregate_train, 1, replies)


def byzfl_arrays(rule: str, rows: Any, f: int) -> Call:
    if "byzfl" not in sys.modules:
        # The package's own `__init__` imports torchvision, which its aggregators do not need.
        if (spec := importlib.util.find_spec("byzfl")) is None:
            raise ModuleNotFoundError("No module named 'byzfl'")
        sys.modules["byzfl"] = importlib.util.module_from_spec(spec)
    aggregators = importlib.import_module("byzfl.aggregators")
    makers: dict[str, Call] = {
        "mean": aggregators.Average,
        "median": aggregators.Median,
        "trimmed_mean": partial(aggregators.TrMean, f),
        "krum": partial(aggregators.Krum, f),
        "multi_krum": partial(aggregators.MultiKrum, f),
    }
    return partial(makers[rule](), rows)


def byzfl_tensors(rule: str, rows: Array, f: int) -> Call:
    import torch

    return byzfl_arrays(rule, torch.from_numpy(rows), f)


def lapack_lu(rule: str, rows: Array, f: int) -> Call:
    """No library has FedLAD. LU finds the rank alone, and is let overwrite a ready copy."""
    from scipy.linalg.lapack import sgetrf

    return partial(sgetrf, np.array(rows.T, order="F"), overwrite_a=True)


def peers_of(rule: str) -> list[Peer]:
    if rule == "fedlad":
        return [lapack_lu]
    return [flower_functions, flower_strategies, byzfl_arrays, byzfl_tensors]
