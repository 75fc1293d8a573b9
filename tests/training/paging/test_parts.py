"""The host store, culling and the budget of a paged run."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mottle import Camera, TrainingState, TrainSettings, render
from mottle.training.config import memory
from mottle.training.config.limits import plan_budget
from mottle.training.paging import culling, host_store
from mottle.training.paging.host_store import INDEX_BYTES, HostStore, bounds_of
from tests.scenes import random_gaussians, skewed_camera

GIB, CUDA = 2**30, torch.device("cuda")


def labelled_state(count=500):
    """Every table of a row holds its first coordinate."""
    state = TrainingState.starting_from(random_gaussians(count), count, torch.zeros(1, 29))
    state.gather_split_sums()
    label = state.gaussians.means[:, 0].clone()
    for table in state.tables(slice(count)).values():
        table.view(torch.float32).movedim(0, -1).copy_(label)
    return state, label.sort().values


def assert_whole(state, labels):
    assert torch.equal(state.scene().means[:, 0].sort().values, labels)
    for key, table in state.tables(slice(state.count)).items():
        column = torch.cat([table, *state.host_store.slabs(key)]).view(torch.float32)
        assert (column.movedim(0, -1) == state.scene().means[:, 0]).all(), key
    if state.host_store:
        assert torch.equal(state.host_store.bounds, bounds_of(state.scene()[state.count :]))


def test_rows_travel_whole_whatever_was_requested(monkeypatch):
    monkeypatch.setattr(host_store, "_SLAB_ROWS", (16, 32))
    (state, labels), generator = labelled_state(), torch.Generator().manual_seed(0)

    def some(count):
        return torch.rand(count, generator=generator) < torch.rand(1, generator=generator)

    for _ in range(25):
        state.host_store.request(some(len(state.host_store)).nonzero()[:, 0])
        state.swap(some(state.count), some(len(state.host_store)).nonzero()[:, 0])
        assert_whole(state, labels)
    assert state.host_store._used <= len(labels)  # slots are used again
    copied = state.copy_to(torch.device("cpu"), 500, parked=True)
    assert copied.count == 0 < state.count
    assert_whole(copied, labels)
    assert_whole(state, labels)


@pytest.mark.parametrize("failing", ["_buffer", "_packed", "_marked", "_column"])
@pytest.mark.parametrize("calls", [0, 1])
def test_no_row_is_lost_or_doubled_if_memory_runs_out(failing, calls, monkeypatch):
    monkeypatch.setattr(host_store, "_SLAB_ROWS", (16, 32))
    (state, labels), usual, left = labelled_state(), getattr(HostStore, failing), iter(range(calls))
    state.park(250)

    def short(*given):
        if next(left, None) is None:
            raise MemoryError
        return usual(*given)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(HostStore, failing, short)
        state.swap(torch.arange(250) % 2 == 0, torch.arange(100))
    assert_whole(state, labels)


def test_stored_rows_get_a_new_attribute():
    state, _ = labelled_state()
    state.park(100)
    state.add_attribute("tint", torch.tensor([1.0, 2.0]))
    state.swap(torch.ones(100, dtype=torch.bool), torch.arange(0, 400, 3))
    assert (state.scene().attributes["tint"] == torch.tensor([1, 2])).all() and not state.moments[
        "tint"
    ].any()
    assert len(state.scene(every=5)) == 27 + 74


@pytest.mark.parametrize("pages", [4096, 300])
@pytest.mark.parametrize("degrees", [30, 120])
def test_culling_names_every_row_that_is_drawn_and_few_others(pages, degrees, monkeypatch):
    monkeypatch.setattr(culling, "_PAGES", pages)
    scene, generator = random_gaussians(4000), torch.Generator().manual_seed(1)
    sizes = torch.randn(4000, 1, generator=generator) + 0.5 * torch.randn(4000, 3, generator=generator) - 3.5
    scene = replace(scene, means=8 * torch.randn(4000, 3, generator=generator), log_scales=sizes)
    scene.means[0], scene.log_scales[1], scene.log_scales[2] = torch.nan, torch.nan, 100
    aims = torch.randn(3, 3, generator=generator)
    cameras = [Camera.look_at((1, 0, 0), aim, width=60, height=30, fov_degrees=degrees) for aim in aims]
    cameras.append(skewed_camera())
    windows = np.array([[[-3, -3], [camera.width + 3, camera.height + 3]] for camera in cameras])
    firsts = culling.first_seen(bounds_of(scene), culling.frustums(culling.camera_table(cameras), windows), 0)
    drawn = torch.stack([render(scene, camera).radii > 0 for camera in cameras]).cumsum(dim=0) > 0
    for index, rows in enumerate(drawn):
        assert (firsts[rows] <= index).all()
        assert (firsts <= index).sum() < (1.5 * rows.sum() + 30 if pages > len(scene) else len(scene))


def survey(side):
    """Cameras that each see about 1/side² of the points."""
    places = torch.cartesian_prod(*2 * [torch.arange(float(side))]).tolist()
    options = {"up": (0, 1, 0), "width": 1000, "height": 1000, "fov_degrees": 30}
    points = np.c_[np.random.default_rng(0).uniform(0, side - 1, (500, 2)), np.zeros(500)]
    return [Camera.look_at((x, y, 3), (x, y, 0), **options) for x, y in places], points


def test_a_scene_that_does_not_fit_a_gpu_is_paged_as_far_as_the_host_has_room():
    def planned(free_host=200 * GIB, device=CUDA, **options):
        settings = TrainSettings(**{"max_gaussians": 10**8} | options)
        return plan_budget(settings, survey(2)[0], device, 24 * GIB, free_host=free_host)

    limits, _, notes, resident = planned()
    assert limits.max_gaussians == 10**8 and notes == []
    assert 23 * GIB < resident * memory.bytes_per_gaussian(3) + 10**8 * INDEX_BYTES < 24 * GIB
    assert planned(blocks=40).resident == 5_000_000 and planned(blocks=3).resident == resident
    assert planned(max_gaussians=10**7).resident is None

    small = planned(free_host=50 * GIB)
    assert small.limits.max_gaussians == 50 * GIB // memory.host_bytes_per_gaussian(3) and small.notes
    for whole in (planned(optimizer="lm"), planned(device=torch.device("cpu")), planned(free_host=GIB)):
        assert whole.resident is None and whole.limits.max_gaussians < 3 * 10**7 and whole.notes


def test_a_default_budget_is_paged_only_where_a_view_sees_little():
    def planned(side):
        cameras, points = survey(side)
        return plan_budget(TrainSettings(), cameras, CUDA, GIB, free_host=100 * GIB, points=points)

    site, room = planned(20), planned(2)
    assert site.resident < site.limits.max_gaussians == 2_600_000 and site.notes == []
    assert room.resident is None and "Give --max-gaussians to page more" in room.notes[0]
