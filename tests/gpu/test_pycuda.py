"""The PyCUDA launcher and PyCUDA's arrays, on a real GPU."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

import mottle
from mottle.gpu.arrays import shared_tensor
from mottle.rasterizer.cuda.backend import CudaBackend
from mottle.training.startup.self_test import failures, self_test
from tests.scenes import random_gaussians, skewed_camera

if not torch.cuda.is_available():
    pytest.skip("no CUDA device", allow_module_level=True)
pycuda = pytest.importorskip("pycuda.driver")
gpuarray = pytest.importorskip("pycuda.gpuarray")

DEVICE, CAMERA = torch.device("cuda", 0), skewed_camera()


@pytest.fixture(scope="module")
def scene():
    return random_gaussians(300).to(DEVICE)


@pytest.fixture(scope="module")
def expected(scene):
    from mottle.gpu.driver_launcher import DriverLauncher

    return mottle.render(scene, CAMERA, backend=CudaBackend(DriverLauncher(DEVICE))).color


@pytest.fixture
def launches(expected, monkeypatch):
    """Switches to PyCUDA, and lists the stream of each launch that PyCUDA makes."""
    monkeypatch.setenv("MOTTLE_LAUNCHER", "pycuda")
    streams, launch = [], pycuda.Function.prepared_async_call

    def noted(function, grid, block, stream, *arguments):
        streams.append(stream)
        launch(function, grid, block, stream, *arguments)

    monkeypatch.setattr(pycuda.Function, "prepared_async_call", noted)
    return streams


@pytest.fixture
def primary_context(expected):
    pytest.importorskip("pycuda.autoprimaryctx")


def test_the_picture_is_the_same_to_the_bit(scene, expected, launches):
    assert torch.equal(mottle.render(scene, CAMERA).color, expected)
    assert set(launches) == {None}


def test_gradients_and_a_training_step_match_the_reference(launches):
    assert not failures(self_test(DEVICE))
    assert launches


def test_it_keeps_its_turn_on_the_stream_of_another_thread(scene, expected, launches):
    def draw():
        with torch.cuda.stream(torch.cuda.Stream(DEVICE)):
            means = torch.zeros_like(scene.means)
            torch.cuda._sleep(10**8)  # a launch that did not wait would see the zeros
            return mottle.render(replace(scene, means=means.copy_(scene.means)), CAMERA).color.cpu()

    torch.cuda.synchronize()
    with ThreadPoolExecutor(1) as pool:
        assert torch.equal(pool.submit(draw).result(), expected.cpu())
    assert launches and None not in launches


def test_a_recorded_graph_replays_its_launches(scene, expected, launches):
    renderer, elsewhere = mottle.Renderer(scene), skewed_camera(position=(2.0, -2.2, 1.0))
    for _ in range(5):  # the last one records
        renderer.draw(elsewhere)
    assert any(launches)
    launches.clear()
    torch.testing.assert_close(renderer.draw(CAMERA), expected, atol=1e-5, rtol=0)
    assert launches == [None]  # the blend alone is outside the graphs


@pytest.mark.parametrize("launcher", ["driver", "pycuda"])
def test_render_reads_pycuda_arrays_in_place(launcher, scene, expected, primary_context, monkeypatch):
    from mottle.gpu.driver_launcher import DriverLauncher

    monkeypatch.setenv("MOTTLE_LAUNCHER", launcher)
    arrays = {name: gpuarray.to_gpu(column.cpu().numpy()) for name, column in scene.columns().items()}
    given, launch = set(), DriverLauncher.launch

    def noted(self, kernel, grid, *arguments):
        values = [value for each in arguments for value in (each if isinstance(each, tuple) else [each])]
        given.update(value.data_ptr() for value in values if isinstance(value, torch.Tensor))
        launch(self, kernel, grid, *arguments)

    monkeypatch.setattr(DriverLauncher, "launch", noted)
    for table in (arrays, mottle.Gaussians(**arrays)):
        given.clear()
        assert torch.equal(mottle.render(table, CAMERA).color, expected)
        assert {array.ptr for array in arrays.values()} <= given


def test_a_tensor_keeps_its_array_alive(scene, primary_context):
    array = gpuarray.to_gpu(scene.means.cpu().numpy())
    tensor, alive = shared_tensor(array, "means"), weakref.ref(array)
    del array
    gc.collect()
    assert alive() is not None and torch.equal(tensor, scene.means)


def test_an_array_of_another_context_is_refused(scene, primary_context):
    values = scene.means.cpu().numpy()
    context = pycuda.Device(0).make_context()
    try:
        array = gpuarray.to_gpu(values)
        with pytest.raises(mottle.InputError, match="autoprimaryctx"):
            shared_tensor(array, "means")
        array.gpudata.free()
    finally:
        context.pop()
