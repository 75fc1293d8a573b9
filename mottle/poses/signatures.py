"""Sums up each picture's descriptors in one vector (VLAD), with words learnt from the pictures themselves."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

WORDS = 32
SAMPLES = 20_000  # descriptors from which the words are learnt
ROUNDS = 10  # of k-means
_ROWS = 1 << 17  # descriptors that are assigned at a time


def likeness(descriptors: Tensor, starts: np.ndarray, seed: int) -> np.ndarray:
    """[N, N] from -1 to 1, high for pictures that show the same things. Picture i's descriptors begin at starts[i]."""
    count, device = len(starts) - 1, descriptors.device
    if len(descriptors) < WORDS:
        return np.zeros((count, count), np.float32)
    drawn = np.random.default_rng(seed).choice(
        len(descriptors), min(SAMPLES, len(descriptors)), replace=False
    )
    sample = descriptors[torch.from_numpy(drawn).to(device)].float()
    words = sample[:WORDS]
    for _ in range(ROUNDS):
        members = one_hot(_nearest(sample, words), WORDS).float()
        words = (members.T @ sample + words) / (members.sum(0)[:, None] + 1)
    pictures = torch.repeat_interleave(torch.from_numpy(np.diff(starts)).to(device))
    sums = words.new_zeros(count * WORDS, words.shape[1])
    words = words.round()  # whole numbers add up alike in any order
    for rows, owners in zip(descriptors.split(_ROWS), pictures.split(_ROWS), strict=True):
        nearest = _nearest(rows.float(), words)
        sums.index_add_(0, owners * WORDS + nearest, rows - words[nearest])
    # Each word counts alike, so that a repeated texture does not drown the rest.
    signatures = normalize(normalize(sums).view(count, -1))
    return (signatures @ signatures.T).cpu().numpy()


def _nearest(descriptors: Tensor, words: Tensor) -> Tensor:
    return (descriptors @ words.T - words.square().sum(1) / 2).argmax(1)
