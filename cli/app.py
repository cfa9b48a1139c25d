"""The `fedspec` command."""

import typer

from fedspec.cli.aggregate import aggregate
from fedspec.cli.bench import bench
from fedspec.cli.check import CheckCommand, check
from fedspec.cli.report import report
from fedspec.cli.reproduce import reproduce
from fedspec.cli.run import run
from fedspec.cli.vectors import vectors

app = typer.Typer(
    help="An executable specification of robust federated learning.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(cls=CheckCommand)(check)
app.command()(vectors)
app.command(cls=CheckCommand)(bench)
app.command()(run)
app.command()(reproduce)
app.command()(aggregate)
app.command()(report)
