"""No command replaces a file unasked, and none ever replaces a capture's files or another run's."""

import errno
import json
import random
import shutil
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

from mottle import Trainer, TrainSettings, read_capture
from mottle.cli import devices, training_run
from mottle.datasets import demo, photos
from mottle.errors import InputError
from mottle.files import write_record_of
from mottle.training.run import saving
from tests.datasets.captures import write_photo
from tests.folders import changes, contents

RELEASE = Path(__file__).with_name("release-0.1.0")
TRAIN = "--steps 2 --max-gaussians 40 --sh-degree 0 --device cpu"
WRITERS = {
    "export": "export run {}",
    "compress": "compress run {} --steps 0",
    "mesh": "mesh run --out {} --resolution 16",
    "image": "image lone.png {} --steps 40 --gaussians 4",
    "render": "render run --out {} --width 16 --frames 1",
    "cameras": "render run --out {} --cameras all",
    "train": f"train site --out {{}} {TRAIN}",
    "demo": "demo --no-viewer --steps 2 --out {}",
}
if find_spec("open3d") is None:
    del WRITERS["mesh"]


@pytest.fixture(autouse=True)
def _home(shell, monkeypatch):
    """A folder with two runs, a capture, bare photos and a user's own files."""
    for name in ("run", "other"):
        shutil.copytree(RELEASE / "still", name)
    shutil.copytree(RELEASE / "still/capture", "site")
    shutil.copytree("site/images", "photos")
    write_photo(Path("site/masks/000.png"), (32, 24))
    write_photo(Path("lone.png"), (16, 12))
    for name in ("notes.ply", "notes.png", "own/run.json", "album/previews/0.png", "scores/metrics.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text('{"mine": true}')
    monkeypatch.setattr(demo, "write_demo_capture", partial(copy_a_capture, "still"))


def copy_a_capture(name, folder):
    """Stands in for the demo's ray tracer."""
    shutil.copytree(RELEASE / name / "capture", folder)
    write_record_of(folder, [folder / file for file in contents(folder)])


def assert_refused(shell, line, words):
    before = contents()
    status, out, error = shell(line)
    assert (status, out, error.count("\n")) == (2, "", 1) and words in error, error
    assert contents() == before


@pytest.mark.parametrize(
    ("writer", "name"),
    [
        *((writer, "notes.ply") for writer in ("export", "compress", "mesh") if writer in WRITERS),
        ("image", "notes.png"),
        ("render", "notes.png"),
    ],
)
def test_a_file_is_replaced_only_with_the_flag_and_is_refused_before_any_work(
    shell, monkeypatch, writer, name
):
    line, before = WRITERS[writer].format(name), contents()
    with monkeypatch.context() as patch:
        patch.setattr(devices, "choose_device", lambda _: pytest.fail("the work began"))
        assert_refused(shell, line, f"{name} exists already. Choose another name, or pass --overwrite")
    assert shell(f"{line} --overwrite")[0] == 0
    assert changes(before, contents()) == {name}


@pytest.mark.parametrize(
    ("writer", "name", "words"),
    [
        ("export", "other/scene.ply", "belongs to the run"),
        ("compress", "other/scene.ply", "belongs to the run"),
        ("render", "other/previews/0.png", "belongs to the run"),
        ("export", "site/points.ply", "point cloud of the capture"),
        ("compress", "run/capture/points.ply", "point cloud of the capture"),
        ("image", "site/images/001.png", "a photo, mask or video"),
        ("image", "photos/001.png", "one of the photos"),
        ("render", "site/masks/000.png", "a photo, mask or video"),
        ("render", "site/masks/001.png", "keeps its photos or masks"),
        ("cameras", "site/images_8", "keeps its photos or masks"),
        ("train", "own", "has its own run.json"),
        ("train", "album", "has its own previews"),
        ("train", "scores", "has its own metrics.json"),
        ("demo", "run", "no record of writing"),
    ],
)
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_what_is_not_the_commands_own_is_never_replaced(shell, writer, name, words, flag):
    words = "already holds a run" if (writer, flag) == ("demo", "") else words
    assert_refused(shell, f"{WRITERS[writer].format(name)} {flag}", words)


@pytest.mark.parametrize("flag", ["", "--overwrite", "--resume"])
def test_a_point_cloud_that_is_named_as_a_scene_is_no_run(shell, flag):
    Path("site/points.ply").rename("site/scene.ply")
    assert_refused(shell, f"train site --out site {TRAIN} {flag}", "point cloud of the capture")


def test_the_second_file_of_a_format_and_every_file_of_a_sequence_count(shell):
    Path("a.splat.json").write_text("mine")
    assert_refused(shell, "export run a.splat", "a.splat.json exists already")
    shutil.copytree(RELEASE / "moving", "moving")
    Path("frame_0002.ply").write_text("mine")
    assert_refused(shell, "export moving frame.ply --sequence", "frame_0002.ply exists already")
    before = contents()
    assert "frame_0000.ply" in shell("export moving frame.ply --sequence --overwrite")[1]
    assert changes(before, contents()) == {f"frame_000{number}.ply" for number in range(3)}


def test_a_folder_of_renders_is_replaced_whole_or_not_at_all(shell, monkeypatch):
    assert shell("render run --out frames --frames 3 --width 16")[0] == 0
    assert_refused(shell, "render run --out frames --frames 3 --width 24", "and 2 more exist already")
    write = photos.write_image

    def fill_the_disk(path, *arguments, **options):
        if path.name == "0002.png":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(photos, "write_image", fill_the_disk)
        assert_refused(shell, "render run --out frames --frames 3 --width 24 --overwrite", "No space left")
    before = contents()
    assert (
        "also holds 1 from an earlier"
        in shell("render run --out frames --frames 2 --width 24 --overwrite")[1]
    )
    assert changes(before, contents()) == {"frames/0000.png", "frames/0001.png"}


def test_a_run_stays_whole_until_the_one_that_replaces_it_saves(shell, monkeypatch):
    before, seen, run = contents("run"), [], Trainer.run

    def watched(trainer):
        for progress in run(trainer):
            seen.append(contents("run"))
            yield progress

    monkeypatch.setattr(Trainer, "run", watched)
    assert shell(f"train site --out run --overwrite {TRAIN} --steps 30 --checkpoint-seconds 0")[0] == 0
    assert seen[0] == before
    assert changes(before, seen[1]) == {
        "scene.ply",
        "run.json",
        "metrics.json",
        "checkpoint.npz",
        ".losses.json",
    }
    assert "metrics.json" not in seen[1] and json.loads(seen[1]["run.json"])["settings"]["steps"] == 30


def test_a_run_stays_whole_if_the_one_that_replaces_it_does_not_fit_on_the_disk(shell, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(saving, "write_json", fill_the_disk)
    before = contents()
    assert shell(f"train site --out run --overwrite {TRAIN}")[0] == 2 and contents() == before


def test_a_demo_keeps_its_capture_until_the_one_that_replaces_it_saves(shell, monkeypatch):
    line = "demo --no-viewer --steps 2 --out tour"
    assert shell(line)[0] == 0
    names, score = set(contents("tour")), shell("eval tour --json")[1]
    with monkeypatch.context() as patch:
        patch.setattr(demo, "write_demo_capture", partial(copy_a_capture, "moving"))
        patch.setattr(training_run, "train_and_report", lambda *_: None)  # as if it were killed
        assert shell(f"{line} --overwrite")[0] == 0
    assert shell("eval tour --json")[1] == score
    assert shell(f"{line} --overwrite")[0] == 0 and set(contents("tour")) == names
    write_photo(Path("tour/capture/images/mine.png"))
    assert_refused(shell, f"{line} --overwrite", "mine.png")


def test_python_replaces_a_run_with_its_checkpoint_but_no_other_files():
    shutil.copytree(RELEASE / "ranks", "ranks")
    trainer = Trainer(read_capture("site"), TrainSettings(steps=0, device="cpu"))
    trainer.finish("ranks")
    assert set(contents("ranks")) == {"scene.ply", "run.json", "metrics.json", "previews/0.png"}
    before = contents()
    for folder in ("own", "album"):
        with pytest.raises(InputError, match="is not a run"):
            trainer.save(folder)
    assert contents() == before


PLACES = [
    "",
    "run/",
    "other/",
    "site/",
    "site/images/",
    "site/masks/",
    "photos/",
    "own/",
    "new/",
    "run/capture/",
]
NAMES = {
    **dict.fromkeys(("export", "compress", "mesh"), ("scene.ply", "points.ply", "notes.ply", "a.glb")),
    "image": ("000.png", "notes.png", "lone.png", "a.mimg", "previews/0.png"),
    "render": ("000.png", "notes.png", "a.mp4", "previews/0.png"),
    **dict.fromkeys(("cameras", "train", "demo"), (".", ".", "new")),
}
RUN_FILES = ("scene.ply", "run.json", "metrics.json", "checkpoint.npz", ".losses.json", "previews/")


def named_target(writer, out):
    """The beginnings of the paths that the command may write."""
    own = {"cameras": ("images_00",), "train": RUN_FILES, "demo": (*RUN_FILES, "capture/")}
    return tuple((out / name).as_posix() for name in own.get(writer, [""]))


@pytest.mark.parametrize("seed", range(40))
def test_random_pairs_of_commands_change_nothing_but_their_targets(shell, seed):
    choices, first = random.Random(seed), contents()
    precious = {
        name for name in first if name.startswith(("site/", "photos/", "own/")) or "/capture/" in name
    }
    place = choices.choice(PLACES)
    for _ in range(2):
        writer, overwrite = choices.choice(sorted(WRITERS)), choices.random() < 0.7
        place = place if choices.random() < 0.6 else choices.choice(PLACES)  # the pair often meets
        out, before = Path(place, choices.choice(NAMES[writer])), contents()
        taken = sorted(name for name in before if out.suffix and name.endswith(out.suffix))
        if taken and choices.random() < 0.6:
            out = Path(choices.choice(taken))
        line = WRITERS[writer].format(out) + " --overwrite" * overwrite
        status, _, error = shell(line)
        changed = changes(before, contents())
        assert status in (0, 2) and bool(changed) <= (status == 0), (line, error)
        assert all(name.startswith(named_target(writer, out)) for name in changed), line
        assert not changed & (precious if overwrite else before.keys()), line
        if writer not in ("train", "demo"):
            assert not changed & {f"{run}/{name}" for run in ("run", "other") for name in RUN_FILES}, line
    assert [view.name for view in read_capture("site").views] == [f"images/00{n}.png" for n in range(6)]
