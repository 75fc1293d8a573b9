import numpy as np
import pytest
import torch

from mottle import InputError
from mottle.datasets.photos import Photo
from mottle.training.data.photo_store import PhotoStore
from tests.scenes import skewed_camera


def mixed_photos(count):
    random = np.random.default_rng(0)
    for view in range(count):
        size = random.integers(5, 30, 2)
        color, alpha, keep = (
            random.integers(256, size=shape, dtype=np.uint8) for shape in ((*size, 3), size, size)
        )
        yield Photo(color, alpha if view % 2 else None, keep if view % 3 else None)


@pytest.mark.parametrize("budget", [0, 60_000, 10**7])
def test_every_loan_is_the_right_photo_within_the_budget(engine, budget, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path))
    photos = list(mixed_photos(60))
    store = PhotoStore(
        [skewed_camera(*photo.color.shape[1::-1]) for photo in photos], photos, engine.device, budget
    )
    assert (store.streamed == 60, store.streamed == 0) == (budget == 0, budget == 10**7)

    random, step, storages = np.random.default_rng(1), 0, {}
    order = random.integers(60, size=300)
    while step < len(order):
        loan = store.lend(order, step, min(step + random.integers(1, 9), len(order)))
        for view, lent in zip(order[step:], loan, strict=False):
            storages[lent.color.untyped_storage().data_ptr()] = lent.color.untyped_storage().nbytes()
            for actual, expected in zip(lent, photos[view], strict=True):
                assert actual is expected is None or np.array_equal(actual.cpu(), expected)
        step += random.integers(len(loan) + 1)  # a step that overflowed asks again
    assert sum(storages.values()) <= max(budget, 2 * 5 * 30 * 30)
    store.close()
    assert list(tmp_path.iterdir()) == []


def test_a_cache_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path / "file"))
    with pytest.raises(InputError, match="MOTTLE_CACHE"):
        PhotoStore([skewed_camera(30, 30)], mixed_photos(1), torch.device("cpu"), 0)


@pytest.mark.parametrize("budget", [0, 10**7])
def test_some_rows_of_a_photo_come_with_all_their_layers(budget, tmp_path, monkeypatch):
    monkeypatch.setenv("MOTTLE_CACHE", str(tmp_path))
    photos = list(mixed_photos(12))
    cameras = [skewed_camera(*photo.color.shape[1::-1]) for photo in photos]
    store = PhotoStore(cameras, photos, torch.device("cpu"), budget)
    for view, photo in enumerate(photos):
        for first, end in ((0, 1), (2, 5), (3, len(photo.color))):
            for actual, expected in zip(store.rows(view, first, end), photo, strict=True):
                assert actual is expected is None or np.array_equal(actual, expected[first:end])
    store.close()
