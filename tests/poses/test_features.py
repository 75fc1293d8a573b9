from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from mottle.datasets.capture import Mask
from mottle.poses.features import extract_features
from mottle.poses.job import SourceImage
from tests.poses import room, worlds


@pytest.mark.parametrize(("inverted", "batch"), [(False, 1), (True, 1), (False, 8)])
def test_masked_pixels_give_no_features_and_change_none(tmp_path, monkeypatch, inverted, batch):
    monkeypatch.setattr(worlds.BACKEND, "batch_size", lambda _: batch)
    photo, hidden = room.photograph(room.pose(0, 0)), (60, 40, 160, 150)
    mask = Image.new("L", photo.size, 255 * (not inverted))
    mask.paste(255 * inverted, hidden)
    mask.save(tmp_path / "mask.png")
    photo.save(tmp_path / "a.png")
    photo.paste(room.photograph(room.pose(0, 0), seed=1).crop(hidden), hidden)
    photo.save(tmp_path / "b.png")
    bare = [SourceImage(name, str(tmp_path / name), *photo.size, "") for name in ("a.png", "b.png")]
    masked = [replace(picture, mask=Mask(tmp_path / "mask.png", inverted)) for picture in bare]

    features = extract_features(worlds.BACKEND, [*masked, bare[0]], worlds.quiet)

    pixels = features.pixels.numpy()
    inside = ((pixels > hidden[:2]) & (pixels < hidden[2:])).all(axis=1)
    counts = np.bincount(features.pictures.numpy(), inside)
    assert counts[:2].tolist() == [0, 0] and counts[2] > 50 and features.counts[0] > 200
    assert torch.equal(*features.descriptors.split(features.counts.tolist())[:2])
