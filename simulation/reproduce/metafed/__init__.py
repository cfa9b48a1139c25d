"""The experiments of the CMCL and MetaFed paper. docs/metafed.md has the results."""

from pathlib import Path

from fedspec.simulation.reproduce.metafed.correlation import table_2
from fedspec.simulation.reproduce.metafed.figures import draw
from fedspec.simulation.reproduce.metafed.plan import ABLATION, experiments
from fedspec.simulation.reproduce.metafed.tables import TABLES, found
from fedspec.simulation.reproduce.study import Setting, Study, Table
from fedspec.simulation.results import Summary


def present(setting: Setting, results: dict[str, Summary], out: Path) -> list[Table]:
    draw(results, out)
    # Table 2 needs no training, and is of the same data sets as the ablation.
    sets = {name: results[f"{name}/{method}"] for name, method, _ in found(results, ABLATION)}
    tables = [table_2(sets, out)] if sets else []
    return tables + [table for make in TABLES if (table := make(results)).rows]


STUDY = Study(experiments, present)
