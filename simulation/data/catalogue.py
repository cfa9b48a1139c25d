"""A data set from its name or its folder."""

from pathlib import Path

import numpy as np

from fedspec.simulation.data import published
from fedspec.simulation.data.arrays import from_arrays, read_npz_folder
from fedspec.simulation.data.tables import csv_files, read_csv_folder
from fedspec.simulation.dataset import Dataset
from fedspec.simulation.errors import BadData

NAMES = ("digits", *published.SOURCES)


def load(name: str, folder: Path | None = None) -> Dataset:
    """`name` is one of `NAMES` or a folder. A named set without a `folder` is downloaded."""
    if name == "digits":
        return _digits()
    if name not in NAMES:
        return read_folder(Path(name))
    source = published.SOURCES[name]
    if folder is None:
        return source.read(published.download(name))
    if (folder / "train.npz").exists() or (name == "ag-news" and folder.is_dir()):
        return read_folder(folder)
    return source.read(folder)


def read_folder(folder: Path) -> Dataset:
    arrays, tables = (folder / "train.npz").exists(), csv_files(folder, "train")
    if arrays and tables:
        raise BadData(f"{folder} holds both train.npz and {tables[0].name}. Keep one kind in it.")
    if not arrays and not tables:
        raise BadData(f"{folder} needs train.npz and test.npz, or train.csv and test.csv.")
    return read_npz_folder(folder) if arrays else read_csv_folder(folder)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and needed by no other set.

    digits = load_digits()
    x, y, tested = (
        digits.images.astype(np.uint8),
        digits.target,
        np.arange(len(digits.data)) % 5 == 0,
    )
    return from_arrays((x[~tested], y[~tested]), (x[tested], y[tested]))
