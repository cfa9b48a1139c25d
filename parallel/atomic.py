"""Writing files so that nothing saved is lost, whatever happens part-way."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT = ".draft"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Where to write what will take the file's place, in one step, once it is on the disk."""
    target = path.resolve()  # A link stays a link.
    draft = target.with_name(f".{target.name}.{os.getpid()}{DRAFT}")
    with _naming(path):
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def append(path: Path, data: bytes) -> None:
    """Return once the data is on the disk. A failure may leave a part of it."""
    with _naming(path), path.open("ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The error of a failed write says nothing of the file."""
    try:
        yield
    except OSError as error:
        code = error.errno or errno.EIO
        raise OSError(code, error.strerror or str(error), str(path)) from error
