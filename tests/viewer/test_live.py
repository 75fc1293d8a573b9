import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

from mottle.errors import InputError
from mottle.training.progress import Progress
from mottle.viewer.live import MIN_INTERVAL, PsnrProbe, TimeBudget
from mottle.viewer.panels.training import MAX_POINTS, thinned, value_axis
from tests.viewer.subjects import PHOTO_BLUE, subject, until
from tests.viewer.wire import client_camera_of, has_text, notice, shows


def test_the_live_scene_and_then_the_finished_one_are_shown(serve, connect, train, views):
    viewer = serve(views=views)
    training = train(viewer)
    client = connect(viewer, 480, 360)
    until(lambda: shows(viewer, client, subject(seed=1)) and has_text(client, "dB on 4 training views"))
    training.end()
    viewer.show(subject(seed=2))
    until(
        lambda: (
            shows(viewer, client, subject(seed=2)) and has_text(client, f"Finished: step {training.step:,} ")
        )
    )


def test_a_paused_run_serves_frames_saves_and_resumes(serve, connect, train, tmp_path):
    saves = []

    def save():
        saves.append((threading.current_thread(), training.step))
        return tmp_path / "scene.ply"

    viewer = serve()
    training = train(viewer, save)
    client = connect(viewer)
    client.set("Pause")
    until(lambda: has_text(client, "Paused: step"))
    paused_at = training.step
    client.orbit_to(1, 480, 360)
    until(lambda: client_camera_of(viewer).width == 480 and shows(viewer, client, subject(seed=1)))
    client.set("Save now")
    assert notice(client, "Saved").endswith("scene.ply")
    assert saves == [(training, paused_at)]
    client.set("Pause")
    until(lambda: training.step > paused_at)


def test_ctrl_c_ends_a_pause_even_if_the_callers_handler_only_takes_note(serve, connect, cleanup):
    viewer, noted = serve(), []
    client = connect(viewer)
    cleanup.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, lambda *_: noted.append(1)))
    own_handler, progress = signal.getsignal(signal.SIGINT), Progress(1, 2, 0.1, subject())
    viewer.follow(progress, save=None)
    until(lambda: has_text(client, "Save now"))
    client.set("Pause")
    until(lambda: has_text(client, "Resume"))

    def interrupt():
        try:
            until(lambda: signal.getsignal(signal.SIGINT) is not own_handler)
            signal.raise_signal(signal.SIGINT)
        except AssertionError:
            viewer.close()

    threading.Thread(target=interrupt).start()
    viewer.follow(progress, save=None)
    assert noted == [1]
    assert signal.getsignal(signal.SIGINT) is own_handler


def test_a_failed_save_is_shown_and_training_goes_on(serve, connect, train):
    def save():
        raise InputError("The disk is full.")

    viewer = serve()
    training = train(viewer, save)
    client = connect(viewer)
    client.set("Save now")
    assert notice(client, "Not saved") == "The disk is full."
    step = training.step
    until(lambda: training.step > step)


def test_nothing_is_copied_while_nobody_watches(serve, views):
    viewer = serve(views=views)
    for step in range(3):
        viewer.follow(Progress(step, 3, 0.1, gaussians=None), save=None)
    assert len(viewer.state.scene.whole) == 300


def plots(client):
    """The properties of the loss's plot and the PSNR's, as the server has last told them."""
    found = {each["uuid"]: dict(each["props"]) for each in client.of_type("GuiUplotMessage")}
    for update in client.of_type("GuiUpdateMessage"):
        found.get(update["uuid"], {}).update(update["updates"])
    return list(found.values())


def test_a_page_opened_after_the_end_shows_the_last_scenes_score(serve, connect, views):
    viewer = serve(views=views, background=PHOTO_BLUE)
    client = connect(viewer)
    viewer.follow(Progress(4, 12, 0.1, subject(seed=1)), save=None)
    until(lambda: has_text(client, "dB on 4 training views"))
    client.close()
    until(lambda: not viewer._render_thread.sessions)
    viewer.follow(Progress(12, 12, 0.1, subject()), save=None)
    viewer.show(subject())
    client, score = connect(viewer), PsnrProbe(views, 64, PHOTO_BLUE).measure(subject())
    until(lambda: has_text(client, f"step 12 of 12, loss 0.1000<br>PSNR {score:.2f} dB on 4 training views<"))


def test_a_resumed_runs_plot_begins_with_its_earlier_losses_and_spans_all_steps(serve, connect):
    viewer = serve(losses=[(100, 0.0093), (200, 0.0052)])
    client = connect(viewer)
    viewer.follow(Progress(300, 1000, 0.0041, subject()), save=None)
    loss = until(lambda: [each for each in plots(client) if each["visible"]])[0]
    assert (loss["scales"]["x"]["range"], loss["scales"]["y"]["range"]) == ([0, 1000], [0.004, 0.01])


def test_ticks_span_the_values_and_have_different_labels():
    random = np.random.default_rng(0)
    for level, spread in 10 ** random.uniform((-5, -7), (2, 0), (500, 2)):
        values = level * (1 + spread * random.random(3))
        low, high, step = value_axis(values)
        labels = [f"{tick:.3f}" for tick in np.arange(low, high + step / 2, step)]
        assert low <= values.min() <= values.max() <= high and 2 <= len(set(labels)) == len(labels) <= 5


def test_training_goes_on_if_there_is_no_memory_for_the_viewers_copy(serve, connect):
    def too_large():
        raise RuntimeError("CUDA error: out of memory")

    viewer = serve()
    connect(viewer)
    viewer.follow(Progress(1, 2, 0.1, None), save=None, scene=too_large)
    assert len(viewer.state.scene.whole) == 300


def test_the_probe_scores_a_true_scene_perfectly_and_survives_lost_photos(views):
    probe = PsnrProbe(views, 64, PHOTO_BLUE)
    assert probe.measure(subject()) > 60  # the poses went through a file, which can flip a last bit
    assert probe.measure(subject(seed=1)) < 20
    assert (
        PsnrProbe(
            [replace(view, path=view.path.with_name("gone.png")) for view in views], 64, PHOTO_BLUE
        ).photos
        == []
    )


def test_a_time_budget_holds_a_job_to_its_share_but_forgives_one_slow_start():
    now, starts = 0.0, []
    budget = TimeBudget(0.02, clock=lambda: now)
    while now < 1000:
        if budget.ready:
            cost = 0.1 if starts else 30.0
            starts.append(now)
            now += cost
            budget.spend(cost)
        now += 0.01
    assert starts[1] == pytest.approx(30 + MIN_INTERVAL, abs=0.02)
    assert 0.1 / np.diff(starts[1:]).mean() == pytest.approx(0.02, rel=0.05)


def test_a_long_curve_is_averaged_down():
    steps, values = thinned([(step, 2.0 * step) for step in range(1001)])
    assert MAX_POINTS / 2 < len(steps) <= MAX_POINTS
    assert (steps[0], steps[-1]) == (1.5, 1000)
    assert np.array_equal(values, 2 * steps)
