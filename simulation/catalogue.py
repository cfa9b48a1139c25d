"""The data sets that are known by name."""

from pathlib import Path

import numpy as np

from fedspec.simulation.dataset import Dataset, Examples
from fedspec.simulation.errors import BadData
from fedspec.simulation.idx import read_idx_folder


def load(name: str, folder: Path | None) -> Dataset:
    if name == "digits":
        return _digits()
    if folder is None:
        raise BadData(f"{name} needs --data-dir, the folder that holds its four IDX files.")
    return read_idx_folder(folder)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits  # Slow to import, and needed by no other set.

    digits = load_digits()
    everything = Examples(digits.images[..., np.newaxis].astype(np.uint8), digits.target)
    tested = np.arange(len(everything)) % 5 == 0
    return Dataset(everything.take(~tested), everything.take(tested))
