"""Any rule, on models that lie in files."""

import mmap
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fedspec.parallel import rules
from fedspec.parallel.model_files import Stored, format_of, read_model, write_model
from fedspec.reference.defences.names import assumed_attackers
from fedspec.reference.errors import BadInput, BadParameter, TooFewSurvivors
from fedspec.reference.names import known_name
from fedspec.reference.reasons import left_out
from fedspec.reference.registry import RULES

NAMES = {name.replace("_", "-"): rule for name, rule in RULES.items()}
SECONDS_RESIDENT = 0.02


class Merged(NamedTuple):
    """Files are counted by their position in the list."""

    rule: str
    f: int | None
    kept: tuple[int, ...]
    left_out: dict[int, str]


def merge(
    files: Sequence[Path],
    out: Path,
    rule: str,
    f: int | None = None,
    m: int | None = None,
    weights: Sequence[float] | None = None,
    workers: int | None = None,
) -> Merged:
    """Aggregate the files into `out`. A corrupt one is left out, like any client's bad data."""
    rule = known_name("rule", rule, NAMES)
    arguments = _arguments(rule, len(files), f, m, weights)
    _require_paths(files, out)
    stored, corrupt = _read_all(files)
    models = [stored[at].model if at in stored else None for at in range(len(files))]
    try:
        with _streaming([each.memory for each in stored.values() if each.memory is not None]):
            result = getattr(rules, NAMES[rule].name)(models, **arguments, workers=workers)
    except TooFewSurvivors as error:
        causes = [f"\n  {files[at]} {why}" for at, why in (error.rejected | corrupt).items()]
        raise TooFewSurvivors(
            f"Too few sound files are left for {rule}:{''.join(causes)}"
        ) from None
    write_model(out, result.value, _agreed([stored[at].metadata for at in result.kept]))
    return Merged(rule, result.f, result.kept, left_out(result, len(files), rule) | corrupt)


def _arguments(
    rule: str, n: int, f: int | None, m: int | None, weights: Sequence[float] | None
) -> dict[str, Any]:
    if weights is not None and not NAMES[rule].weighted:
        raise BadParameter(f"{rule} counts every file alike. Only the mean takes weights.")
    if m is not None and rule != "multi-krum":
        raise BadParameter(f"{rule} takes no m. Only multi-krum does.")
    given = {"f": assumed_attackers(rule, n, f), "m": m, "weights": weights}
    return {name: value for name, value in given.items() if value is not None}


def _require_paths(files: Sequence[Path], out: Path) -> None:
    for path in (*files, out):
        format_of(path)
    if not out.parent.is_dir():
        raise BadParameter(f"There is no folder {out.parent} to hold {out.name}.")
    if out.exists() and any(out.samefile(file) for file in files):
        raise BadParameter(f"{out} is one of the inputs. Write the result to another file.")


def _read_all(files: Sequence[Path]) -> tuple[dict[int, Stored], dict[int, str]]:
    stored, corrupt = {}, {}
    for position, path in enumerate(files):
        try:
            stored[position] = read_model(path)
        except BadInput as error:
            corrupt[position] = str(error)
    return stored, corrupt


@contextmanager
def _streaming(mappings: list[mmap.mmap]) -> Iterator[None]:
    """Keep handing back the pages that have been read, which a job's memory limit may count."""
    done = threading.Event()

    def release() -> None:
        while hasattr(mmap, "MADV_DONTNEED") and not done.wait(SECONDS_RESIDENT):
            for memory in mappings:
                memory.madvise(mmap.MADV_DONTNEED)

    threading.Thread(target=release).start()
    try:
        yield
    finally:
        done.set()


def _agreed(tables: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """The metadata that all have in common, such as the `format` that some loaders look for."""
    return dict(set.intersection(*(set(table.items()) for table in tables))) if tables else {}
