"""`fedspec vectors`: write the static test vectors."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from fedspec.cli.terminal import clear_errors


def vectors(
    folder: Annotated[Path, Argument(file_okay=False, help="Where to write them.")],
) -> None:
    """Write test vectors as JSON, for checking a port without Python."""
    from fedspec.properties.vectors import COVERED, write_vectors

    with clear_errors():
        count = write_vectors(folder)
    typer.echo(f"Wrote {count:,} cases of {len(COVERED)} operations to {folder}.")
