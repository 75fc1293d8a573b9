"""Sums up each picture's descriptors in one vector (VLAD), with words learnt from the pictures themselves."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.cluster.vq import kmeans2, vq

WORDS = 32
SAMPLES = 20_000  # descriptors from which the words are learnt


def signatures(descriptors_of: Callable[[int], np.ndarray], count: int, seed: int) -> np.ndarray:
    """[count, D] unit vectors whose dot product is high for pictures that show the same things."""
    random = np.random.default_rng(seed)
    sample = np.concatenate(
        [random.permutation(descriptors_of(index))[: SAMPLES // count + 1] for index in range(count)]
    )
    result = np.zeros((count, WORDS * sample.shape[1]), np.float32)
    if len(sample) < WORDS:
        return result
    with warnings.catch_warnings(action="ignore"):  # of a word that nothing is near, which does no harm
        words, _ = kmeans2(sample.astype(np.float32), WORDS, minit="points", seed=random)
    for index in range(count):
        descriptors = descriptors_of(index).astype(np.float32)
        if len(descriptors):
            nearest, _ = vq(descriptors, words)
            members = (nearest == np.arange(WORDS)[:, None]).astype(np.float32)
            # Each word counts alike, so that a repeated texture does not drown the rest.
            result[index] = _unit(members @ (descriptors - words[nearest])).ravel()
    return _unit(result)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
