"""`fedspec check`: run the laws and say which held."""

import importlib
import tempfile
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fedspec.cli.terminal import FAILED, WRONG_USE, clear_errors, print_table, progress_bar, stop

if TYPE_CHECKING:
    from fedspec.properties import Verdict


def check(
    target: Annotated[str, Argument(help="parallel or reference.")] = "parallel",
    only: Annotated[str, Option(help="Only these operations, such as median,krum.")] = "",
    law: Annotated[str, Option(help="Only these laws, such as sign,scale.")] = "",
    profile: Annotated[str, Option(help="quick or deep.")] = "quick",
    examples: Annotated[
        int | None, Option(min=1, help="Examples for each law and operation, whatever the profile.")
    ] = None,
    seed: Annotated[int, Option(help="The same seed gives the same examples.")] = 0,
) -> None:
    """Check an implementation against the specification's laws."""
    from hypothesis.configuration import set_hypothesis_home_dir

    from fedspec.properties import LAWS, PROFILES, Subject, applicable, check_law
    from fedspec.simulation.errors import known_name

    with clear_errors():
        target = known_name("target", target, ["parallel", "reference"])
        subject = Subject(importlib.import_module(f"fedspec.{target}"), target == "parallel")
        known = {name.replace("_", "-"): name for _, name in applicable(subject)}
        operations = [known[known_name("operation", n, known)] for n in only.split(",") if n]
        laws = [known_name("law", name, LAWS) for name in law.split(",") if name]
        default = PROFILES[known_name("profile", profile, PROFILES)]
    if not (pairs := applicable(subject, operations, laws)):
        stop("None of those laws is about those operations.", WRONG_USE)
    verdicts = []
    with progress_bar() as bar, tempfile.TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)  # It would litter the user's folder.
        task = bar.add_task("", total=len(pairs))
        for chosen, operation in pairs:
            bar.update(task, description=f"{chosen.name}: {operation}")
            verdicts.append(check_law(subject, chosen, operation, examples or default, seed))
            bar.advance(task)
    report(verdicts)


def report(verdicts: list["Verdict"]) -> None:
    rows = [_row(name, list(own)) for name, own in groupby(verdicts, lambda v: v.law.name)]
    print_table(["Law", "Verdict", "Operations", "Examples"], rows, left=3)
    for verdict in verdicts:
        if near := verdict.counts["near the threshold"]:
            typer.echo(
                f"{verdict.law.name} on {verdict.operation}: {near} of {verdict.examples} examples "
                f"lay near the threshold, and {verdict.counts['excused']} of them differed."
            )
        if not verdict.held:
            typer.echo(f"\n{verdict.law.name} FAILED on {verdict.operation}.")
            typer.echo(f"{verdict.law.statement}\n{verdict.failure}\n")
    held = sum(verdict.held for verdict in verdicts)
    typer.echo(f"{held} of {len(verdicts)} checks held.")
    if held < len(verdicts):
        raise typer.Exit(FAILED)


def _row(name: str, verdicts: list["Verdict"]) -> list[str]:
    from fedspec.reference.registry import RULES

    failed = [verdict.operation for verdict in verdicts if not verdict.held]
    operations = failed or [verdict.operation for verdict in verdicts]
    listed = "every rule" if {*operations} == {*RULES} else ", ".join(operations).replace("_", "-")
    examples = sum(verdict.examples for verdict in verdicts)
    return [name, "FAILED" if failed else "held", listed, f"{examples:,}"]
