"""Uses a set of features through the command line, and checks what each of them promises."""

import io
import json
import signal
from contextlib import ExitStack, closing, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import imageio.v3 as iio
import numpy as np
import torch
from scipy.spatial import KDTree

from benchmarks.common.viewer_client import Client
from mottle import render
from mottle.cli.main import main
from mottle.formats.reading import read_scene
from mottle.training.config import combinations as names
from mottle.training.features.sparse_views.matching import points_of
from mottle.training.run.checkpointing import Checkpointer
from mottle.viewer.server import Viewer
from tests.combinations.scenery import MAGENTA, SHOTS, camera_at, truth, write_capture
from tests.extras import open3d_or_skip
from tests.viewer.subjects import until

KINDS = {names.RIG: "rig", names.ONE_CAMERA: "one camera"}
MASKS, RESUME, VIEWER = "masks", "--resume", "--viewer"
FLAGS = {
    **dict.fromkeys([*KINDS, MASKS, RESUME], ""),
    names.GPUS: "--gpus 2",
    names.LM: "--optimizer lm",
    names.BLOCKS: "--blocks 3",
    names.BATCH: "--batch 2",
    names.SURFACE: "--surface",
    names.SURFELS: "--surface --surfels",
    names.DEPTHS: "--depths DEPTHS",
    names.APPEARANCE: "--appearance neural",
    names.VIEWS: "--views 8",
    names.ANCHORS: "--model anchors",
    VIEWER: "--viewer --port 0",
}
FORMATS = (".ply", ".compressed.ply", ".splat", ".spz", ".sog", ".glb", ".html")


def mottle(*arguments, status=0):
    """What it printed on standard output, and on standard error."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(out), redirect_stderr(err):
        try:
            main([str(each) for each in arguments])
        except SystemExit as exit:
            code = exit.code or 0
    assert code == status, out.getvalue() + err.getvalue()
    return out.getvalue(), err.getvalue()


def picture(scene, camera):
    return render(scene, camera, time=camera.time).color.clamp(0, 1)


def decibels(pictures, others):
    return -10 * float((pictures - others).square().mean().add(1e-12).log10())


def surface_of(scene):
    """[P, 3] what a ring of cameras sees at the first frame."""
    points = []
    for camera in (camera_at(turn / 12, None) for turn in range(12)):
        seen = render(scene.at(0.0), camera, surface=True)
        points.append(points_of(camera, 1 / seen.median_depth)[seen.alpha.flatten() > 0.9])
    return torch.cat(points).numpy()


def distance(points, others):
    """The median, from each of `points` to the nearest of the `others`."""
    return np.median(KDTree(others).query(points)[0])


@dataclass
class Trial:
    features: frozenset[str]
    captures: Path  # a folder that trials may share
    out: Path
    device: str = "cpu"
    steps: int = 120

    @property
    def kind(self):
        return next((KINDS[each] for each in self.features if each in KINDS), "static")

    @property
    def capture(self):
        folder = self.captures / f"{self.kind}{', masked' * (MASKS in self.features)}"
        if not folder.exists():
            write_capture(folder, self.kind, MAGENTA if MASKS in self.features else None)
        return folder

    def flags(self, among=FLAGS):
        words = [word for each in sorted(self.features & set(among)) for word in FLAGS[each].split()]
        return [self.capture / "depths" if word == "DEPTHS" else word for word in words]

    def command(self):
        limits = ["--steps", self.steps, "--max-gaussians", 600, "--device", self.device]
        return ["train", self.capture, "--out", self.out, *limits, *self.flags()]

    def pictures(self, scene=None, part=1):
        """From the held-out cameras, or with `part` 0 from the others."""
        scene = read_scene(self.out / "scene.ply").gaussians if scene is None else scene
        return torch.stack([picture(scene, camera_at(*shot)) for shot in SHOTS[self.kind][part]])

    def true_pictures(self, part=1):
        shots = SHOTS[self.kind][part]
        return torch.stack([picture(truth(), camera_at(turns, time or 0.0)) for turns, time in shots])

    def train(self):
        """Stops at Ctrl-C and goes on, if that is a feature, and with a browser watching, if that is."""
        command = self.command()
        if RESUME in self.features:
            alone = replace(self, features=self.features - {names.GPUS, VIEWER})  # saves starting them twice
            with patch.object(Checkpointer, "run", _interrupted(Checkpointer.run)):
                stopped = mottle(*alone.command(), status=130)[0].split("saved at step ")[1].split(".")[0]
            command = ["train", "--out", self.out, "--resume", "--device", self.device]
            command += self.flags([names.GPUS, VIEWER])
        with ExitStack() as stack:
            watcher = _Watcher(stack) if VIEWER in self.features else None
            printed = mottle(*command)[0]
        assert ("is paged" in printed) == (names.BLOCKS in self.features)  # it need not change the result
        if RESUME in self.features:
            assert f"Resuming at step {stopped} " in printed and 0 < int(stopped) < self.steps
        if watcher:
            watcher.check(self)
        return self

    def check_training(self):
        metrics = json.loads((self.out / "metrics.json").read_text())
        scene = read_scene(self.out / "scene.ply").gaussians
        assert (metrics["steps"], metrics["device"]) == (self.steps, self.device.split(":")[0])
        assert metrics["ranks"] == 1 + (names.GPUS in self.features)
        assert (scene.motion is None) == (self.kind == "static")
        assert (scene.decoder is not None) == (names.APPEARANCE in self.features)
        assert metrics["psnr"] > 18  # the initial points score 13 at most
        assert self.magenta(scene) < 0.04

    def magenta(self, scene):
        """How much of the intruder's colour a scene has taken on: 0.05 to 0.22 if masks are ignored."""
        red, green, blue = (self.pictures(scene, 0) - self.true_pictures(0)).unbind(dim=3)
        return float((torch.minimum(red, blue) - green).clamp_min(0).square().mean().sqrt())

    def check_export(self, suffix):
        file, late = self.out / f"export{suffix}", self.kind != "static"
        options = ["--device", self.device, "--bake-steps", 10, *["--time", 1] * late]
        mottle("export", self.out, file, *options)
        exported = self.pictures(read_scene(file).in_capture_frame())
        # A .splat has no view-dependent colour, and ten steps bake little of a decoder.
        least = 20 if suffix == ".splat" or names.APPEARANCE in self.features else 30
        assert decibels(exported[-1], self.pictures()[-1]) > least

    def check_compress(self):
        file = self.out / "small.mottle"
        with patch("mottle.export.baking.default_steps", return_value=50):
            printed = mottle("compress", self.out, file, "--steps", 10, "--device", self.device, "--json")[0]
        report = json.loads(printed)
        assert report["bytes"] == file.stat().st_size < (self.out / "scene.ply").stat().st_size / 2
        scene = read_scene(file).in_capture_frame()
        assert (scene.motion is None) == (self.kind == "static")
        assert decibels(self.pictures(scene), self.pictures()) > 22 and self.magenta(scene) < 0.04

    def check_eval(self):
        scores = json.loads(mottle("eval", self.out, "--device", self.device, "--json")[0])
        assert abs(scores["psnr"] - json.loads((self.out / "metrics.json").read_text())["psnr"]) < 0.01

    def check_render(self):
        mottle("render", self.out, "--view", "test01", "--out", self.out / "a.png", "--device", self.device)
        assert decibels(torch.from_numpy(iio.imread(self.out / "a.png")) / 255, self.pictures()[-1]) > 40

    def check_mesh(self):
        open3d, file = open3d_or_skip(), self.out / "mesh.ply"
        options = ["--resolution", 24, "--reach", 1, "--max-views", 6, "--device", self.device]
        mottle("mesh", self.out, "--out", file, *options)
        vertices = np.asarray(open3d.io.read_triangle_mesh(str(file)).vertices)
        seen = surface_of(read_scene(self.out / "scene.ply").gaussians)
        # The mesh lies on the trained surface, covers it, and is near the true one. A shift by a voxel, 0.17, fails.
        assert len(vertices) > 500 and distance(vertices, seen) < 0.17 and distance(seen, vertices) < 0.14
        assert distance(vertices, surface_of(truth())) < 0.2

    def check_view(self):
        with ExitStack() as stack:
            watcher = _Watcher(stack)
            mottle("view", self.out, "--port", 0, "--device", self.device)
        watcher.check(self)


def _interrupted(run):
    def interrupted(keeper):
        for progress in run(keeper):
            if progress.step >= progress.steps // 3:
                signal.raise_signal(signal.SIGINT)
            yield progress

    return interrupted


class _Watcher:
    """A client of the viewer that a command opens. It closes the viewer once that shows the finished scene."""

    def __init__(self, stack):
        self._stack, self._client, self._last = stack, None, None
        follow, show = Viewer.follow, Viewer.show

        def following(viewer, progress, **options):
            first, joins = viewer.state.scene.whole, self._client is None
            self._join(viewer)
            follow(viewer, progress, **options)
            if joins:
                until(lambda: viewer.state.scene.whole is not first)

        def showing(viewer, gaussians, **options):
            show(viewer, gaussians, **options)
            done = []
            viewer._render_thread.submit(lambda: done.append(True))
            until(lambda: done)

        def waiting(viewer):
            self._join(viewer)
            self._last = viewer.state.scene.whole.to("cpu")

        for name, method in (("follow", following), ("show", showing), ("wait", waiting)):
            stack.enter_context(patch.object(Viewer, name, method))

    def _join(self, viewer):
        if self._client is None:
            client = self._client = self._stack.enter_context(closing(Client(viewer.url)))
            client.wait_for_page()
            client.orbit_to(0, 64, 48)
            until(lambda: client.frames or client.of_type("GaussianSplatsMessage"))

    def check(self, trial):
        assert not self._client.of_type("NotificationShowMessage")
        assert decibels(trial.pictures(self._last), trial.pictures()) > 40
