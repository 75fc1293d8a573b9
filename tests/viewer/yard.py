"""A scene whose parts are known, for the editing tools, and a client that edits it without a browser."""

import threading
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from mottle import Gaussians
from mottle.scene.harmonics import base_colors, sh_from_colors
from mottle.scene.rotations import quaternion_from_matrix
from mottle.scene.similarity import Similarity, as_float64
from mottle.viewer.highlight import TINT, TINT_SHARE
from tests.viewer.subjects import TIMEOUT, until
from tests.viewer.wire import client_camera_of

SLOPE = Similarity.from_euler((12, -8, 0), (0, 0, -0.5))  # the ground, in a world whose cameras have Z up
NORMAL = SLOPE.rotation[:, 2]
RED, GREEN, RADIUS = (0.0, -0.8, 0.4), (0.0, 0.8, 0.4), 0.2  # two balls
COUNTS = {"ground": 15 * 15, "red": 60, "green": 60, "sky": 20}
WINDOW = (320, 240)


def rows(*parts):
    return torch.cat([torch.full((count,), name in parts) for name, count in COUNTS.items()])


def on_ground(x, y):
    return SLOPE(as_float64((x, y, 0)))


def yard():
    """Its sky is a patch behind the balls, as the first of the `ring` of cameras sees them."""
    steps, turns = torch.linspace(-1.2, 1.2, 15), torch.arange(60.0)
    ground = SLOPE(torch.cartesian_prod(steps, steps, torch.zeros(1))).float()
    heights = 1 - (2 * turns + 1) / 60
    ball = torch.stack([(2.4 * turns).cos(), (2.4 * turns).sin(), heights / (1 - heights**2).sqrt()], dim=1)
    sky = torch.cartesian_prod(torch.tensor([-20.0]), torch.linspace(-8, 8, 5), torch.linspace(-8, -2, 4))
    balls = [RADIUS * normalize(ball, dim=1) + torch.tensor(each) for each in (RED, GREEN)]

    def by_part(*values):
        return torch.cat(
            [torch.tensor([each]).expand(n, -1) for each, n in zip(values, COUNTS.values(), strict=True)]
        )

    flat = quaternion_from_matrix(SLOPE.rotation).float()
    return Gaussians(
        means=torch.cat([ground, *balls, sky]),
        log_scales=by_part((0.12, 0.12, 0.002), (0.05,) * 3, (0.05,) * 3, (2.0,) * 3).log(),
        rotations=flat.repeat(len(rows()), 1),
        opacity_logits=torch.full((len(rows()),), 4.0),
        sh=sh_from_colors(by_part((0.5, 0.5, 0.4), (0.9, 0.1, 0.1), (0.1, 0.8, 0.2), (0.2, 0.3, 0.6))),
        attributes={"sky": rows("sky").float()},
    )


def pixel_of(point, camera):
    """Where `camera` shows a point of the world."""
    x, y, z = (
        camera.camera_from_world[:3, :3] @ as_float64(point) + camera.camera_from_world[:3, 3]
    ).tolist()
    return [camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy]


def tinted(gaussians, chosen):
    colors = base_colors(gaussians.sh)
    colors = colors.lerp(colors.new_tensor(TINT), TINT_SHARE * chosen[:, None].float())
    return replace(gaussians, sh=sh_from_colors(colors))


def selected(viewer):
    found = viewer.state.selection.rows
    return torch.zeros(len(viewer.state.scene.whole), dtype=torch.bool) if found is None else found.cpu()


@contextmanager
def answered(viewer):
    """Waits for the editor to have dealt with what is sent in here."""
    idle, done = threading.Event(), threading.Event()
    viewer.editor.submit(lambda: None)
    viewer._render_thread.submit(idle.set)
    assert idle.wait(TIMEOUT)
    viewer.editor.on_change.append(done.set)
    yield
    assert done.wait(TIMEOUT)


class Hand:
    """Does what the page's script does."""

    def __init__(self, viewer, client):
        self.viewer, self.client = viewer, client

    @property
    def camera(self):
        return self.viewer.state.space.camera_of(until(lambda: client_camera_of(self.viewer)))

    def at(self, point):
        return pixel_of(point, self.camera)

    def send(self, kind, points=(), **fields):
        with answered(self.viewer):
            self.client.gesture(kind, points, WINDOW, **fields)

    def act(self, *names):
        for name in names:
            self.send("action", name=name)

    def set(self, label, value=True):
        with answered(self.viewer):
            self.client.set(label, value)

    def click(self, *points, **fields):
        for point in points:
            self.send("click", [self.at(point)], **fields)

    def frame(self, point, pixels=18, **fields):
        """A rectangle around a point of the world."""
        x, y = self.at(point)
        self.send("stroke", [(x + pixels, y - pixels), (x - pixels, y + pixels)], **fields)

    def handle(self, name):
        """[P, 3] its points."""
        return next(mark.points for mark in self.viewer.editor.tool.marks() if mark.handle == name)

    def drag(self, name, start, end):
        """Between two points of the world, after a start in the wrong direction."""
        start, end = self.at(start), self.at(end)
        self.send("drag", [start, (2 * start[0] - end[0], 2 * start[1] - end[1])], name=name)
        self.send("drop", [start, end], name=name)
