"""`fedspec aggregate`: merge model files by a robust rule."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fedspec.cli.terminal import WRONG_USE, clear_errors, stop

Number = int | None


def aggregate(
    files: Annotated[list[Path], Argument(help="Safetensors, npz or weights-only torch files.")],
    out: Annotated[Path, Option(help="The file to write. Its ending sets its format.")],
    rule: Annotated[
        str,
        Option(
            help="median, mean, trimmed-mean, krum, multi-krum, bulyan, geometric-median or fedlad."
        ),
    ] = "median",
    f: Annotated[Number, Option("--f", help="Bad files to allow for; by default 30%.")] = None,
    m: Annotated[Number, Option("--m", help="How many files multi-krum keeps.")] = None,
    weights: Annotated[str | None, Option(help="For the mean, such as 600,250,150.")] = None,
    workers: Annotated[Number, Option(help="Threads; by default one a core.")] = None,
) -> None:
    """Merge model files by a robust rule, and say which were left out and why."""
    from fedspec.parallel.merging import merge

    with clear_errors():
        merged = merge(files, out, rule, f, m, _numbers(weights), workers)
    name = merged.rule if merged.f is None else f"{merged.rule} with f = {merged.f}"
    typer.echo(f"{name} kept {len(merged.kept)} of {len(files)} files.")
    for position, file in enumerate(files):
        why = merged.left_out.get(position)
        typer.echo(f"  left out  {file}: {why}" if why else f"  kept      {file}")
    if f is not None and merged.f is None:
        typer.echo(f"{merged.rule} takes no f, so --f had no effect.")
    typer.echo(f"Saved {out}")


def _numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        stop(f"--weights must be numbers with commas between them, not {text!r}.", WRONG_USE)
