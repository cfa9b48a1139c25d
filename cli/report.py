"""`fedspec report`: a run's results as one HTML page, and as CSV."""

from pathlib import Path
from typing import Annotated

import typer

from fedspec.cli.terminal import WRONG_USE, clear_errors, stop

PAGE, RUNS, ROUNDS = "report.html", "runs.csv", "rounds.csv"


def report(
    folder: Annotated[Path, typer.Argument(help="The --out folder of `fedspec run`.")],
) -> None:
    """Write a run's results into its folder as one HTML page, and as CSV."""
    from fedspec.parallel.atomic import replacing
    from fedspec.simulation.report.page import page
    from fedspec.simulation.report.tables import rounds_table, runs_table, write_csv
    from fedspec.simulation.results import SUMMARY, load_summary

    folder = folder.parent if folder.name == SUMMARY else folder
    if not (folder / SUMMARY).is_file():
        within = "".join(f"\n  {path.parent}" for path in sorted(folder.glob(f"*/{SUMMARY}")))
        stop(
            f"There is no {folder / SUMMARY}.{within and ' Name one of these:'}{within}", WRONG_USE
        )
    with clear_errors():
        summary = load_summary(folder)
        if not summary.runs:
            stop(f"No run in {folder} has finished yet.", WRONG_USE)
        with replacing(folder / PAGE) as draft:
            draft.write_text(page(summary, folder.resolve().name), encoding="utf-8")
        write_csv(runs_table(summary), folder / RUNS)
        write_csv(rounds_table(summary), folder / ROUNDS)
    typer.echo(f"Saved {folder / PAGE}, {folder / RUNS} and {folder / ROUNDS}")
