"""The FedLAD paper's network for text: a bag of word embeddings and one linear layer."""

from torch import Tensor, nn


def text(shape: tuple[int, ...], classes: int, width: int = 64) -> nn.Module:
    """For rows of word numbers below `shape[0]`, padded with 0. Its gradients are sparse."""
    return BagOfWords(shape[0], classes, width)


class BagOfWords(nn.Module):
    def __init__(self, words: int, classes: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(words, width, mode="sum", sparse=True)
        self.output = nn.Linear(width, classes)
        # Small embeddings under a large output layer: a word seen a few times then outweighs its
        # random start, at the learning rate that suits the other networks.
        nn.init.normal_(self.embedding.weight, std=0.01)
        nn.init.normal_(self.output.weight, std=1.5)

    def forward(self, words: Tensor) -> Tensor:
        present = words > 0
        lengths = present.sum(dim=1)
        sums = self.embedding(words[present], lengths.cumsum(dim=0) - lengths)
        # Dividing by the root keeps the features one size whatever the text's length.
        logits: Tensor = self.output(sums / lengths.clamp(min=1).sqrt().unsqueeze(1))
        return logits
