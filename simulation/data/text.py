"""Texts as rows of word numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from fedspec.reference.layout import Array
from fedspec.simulation.dataset import Dataset, Examples
from fedspec.simulation.errors import BadData

MAX_WORDS = 95_811
"""The size of the input layer in the FedLAD paper."""

MAX_LENGTH = 512
"""Words of a text beyond these are not read."""

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
"""Chinese and Japanese have no spaces, so each of their characters counts as a word."""

Labelled = tuple[Sequence[str], Array]


def from_texts(train: Labelled, test: Labelled) -> Dataset:
    """The vocabulary is the words that occur twice in the training texts, commonest first."""
    own, tested = [_words(text) for text in train[0]], [_words(text) for text in test[0]]
    counts = Counter(chain.from_iterable(own)).most_common(MAX_WORDS - 1)
    numbers = {word: number for number, (word, count) in enumerate(counts, 1) if count > 1}
    if not numbers:
        raise BadData("No word occurs twice in the training texts, so there is nothing to learn.")
    return Dataset(
        Examples(_numbered(own, numbers), train[1]),
        Examples(_numbered(tested, numbers), test[1]),
        words=len(numbers) + 1,
    )


def _words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())[:MAX_LENGTH]


def _numbered(texts: list[list[str]], numbers: dict[str, int]) -> Array:
    known = [[numbers[word] for word in words if word in numbers] for words in texts]
    lengths = np.array([len(row) for row in known])
    rows = np.zeros((len(known), lengths.max() + 1), np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, np.newaxis]] = list(chain.from_iterable(known))
    return rows
