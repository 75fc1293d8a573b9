import json

import numpy as np
import pytest
from PIL import Image

from mottle.cli.image import psnr_of
from mottle.cli.main import main
from tests.imaging.pictures import picture


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(picture()).save("photo.png")
    Image.fromarray(picture(alpha=True)).save("clear.png")


def facts(capsys, line):
    main([*line.split(), "--json"])
    return json.loads(capsys.readouterr().out)


def test_fit_store_and_draw(capsys):
    fit = facts(capsys, "image photo.png a.mimg --steps 80 --gaussians 90 --device cpu")
    assert facts(capsys, "info a.mimg")["gaussians"] == fit["gaussians"] <= 90
    facts(capsys, "image a.mimg a.png --device cpu")
    assert psnr_of(np.array(Image.open("a.png")), picture()) == fit["psnr"] > 30
    coarse = facts(capsys, "image photo.png b.mimg --steps 80 --gaussians 90 --device cpu --rounding 3")
    assert coarse["bytes"] < 0.85 * fit["bytes"]
    facts(capsys, "image clear.png b.png --steps 40 --max-size 24 --scale 2.5")
    assert np.array(Image.open("b.png")).shape == (45, 60, 4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("photo.png photo.png", "would overwrite"),
        ("photo.png a.gif", "End its name in .mimg"),
        ("photo.png a.mimg --scale 2", "any size"),
        ("photo.png a.png --scale 0", "--scale 0"),
        ("photo.png a.png --steps 3", "--steps 3"),
        ("clear.png a.jpg", "transparent"),
        ("absent.png a.png", "not a file"),
    ],
)
def test_refusals(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        main(["image", *line.split()])
    assert message in capsys.readouterr().err
