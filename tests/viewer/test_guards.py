import math
import socket
from contextlib import closing
from dataclasses import replace

import pytest
import simplejpeg
import viser

from benchmarks.common.viewer_client import Client
from mottle.errors import InputError
from mottle.viewer.panels.inputs import as_text
from mottle.viewer.space import MAX_PIXELS, MAX_SIDE
from tests.viewer.subjects import decoded, subject, until
from tests.viewer.wire import client_camera_of, download, notice, shows


def test_it_listens_on_loopback_and_says_how_to_tunnel(serve):
    viewer = serve()
    port = viewer.server.get_port()
    assert viewer.server.get_host() == "127.0.0.1"
    assert viewer.url == f"http://127.0.0.1:{port}"
    assert f"ssh -N -L {port}:127.0.0.1:{port} " in viewer.greeting()


def test_a_busy_port_is_passed_over(serve):
    first = serve()
    assert serve(port=first.server.get_port()).server.get_port() > first.server.get_port()


@pytest.mark.parametrize("options", [{"port": -1}, {"port": 70_000}, {"host": ""}])
def test_what_is_no_address_is_refused(serve, options):
    with pytest.raises(InputError, match=r"--port|--host"):
        serve(**options)


def test_an_address_that_cannot_be_bound_is_refused_instead_of_waited_for(serve, monkeypatch):
    def refuse(*_, **__):
        raise OSError(99, "Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(InputError, match="Cannot assign requested address"):
        serve()


def test_plain_viser_would_open_the_tunnel(cleanup, tunnel):
    """Shows that the next test's request is one that works."""
    server = viser.ViserServer(host="127.0.0.1", port=0)
    cleanup.callback(server.stop)
    cleanup.enter_context(closing(Client(f"http://127.0.0.1:{server.get_port()}"))).send("ShareUrlRequest")
    assert until(lambda: tunnel.call_count) == 1


def test_neither_a_client_nor_a_caller_can_open_the_tunnel(serve, connect, tunnel):
    viewer = serve()
    client = connect(viewer)
    client.send("ShareUrlRequest")
    client.set("Screenshot")  # handled after the request
    download(client, "subject.png")
    with pytest.raises(InputError, match="no public tunnel"):
        viewer.server.request_share_url()
    tunnel.assert_not_called()
    assert not client.of_type("ThemeConfigurationMessage")[-1]["show_share_button"]


def test_an_upload_is_ignored(serve, connect):
    viewer = serve()
    client = connect(viewer)
    [button] = (
        each["uuid"] for each in client.of_type("GuiButtonMessage") if each["props"]["label"] == "Screenshot"
    )
    fields = {"transfer_uuid": "1", "filename": "a", "mime_type": "", "part_count": 9, "size_bytes": 9}
    client.send("FileTransferStartUpload", source_component_uuid=button, **fields)
    client.set("Screenshot")
    download(client, "subject.png")
    assert viewer.server.gui._current_file_upload_states == {}


@pytest.mark.parametrize("size", [(100_000, 100_000), (2**40, 10)])
def test_a_huge_window_gets_bounded_frames_and_screenshots(serve, connect, size):
    viewer = serve(subject(3))
    client = connect(viewer, *size)
    client.set("Screenshot")
    until(lambda: simplejpeg.decode_jpeg_header(client.frames[-1][1])[1] == client_camera_of(viewer).width)
    for image in (download(client, "subject.png"), *(jpeg for _, jpeg in client.frames)):
        height, width, _ = decoded(image).shape
        assert max(width, height) <= MAX_SIDE
        assert width * height <= MAX_PIXELS


def test_senseless_cameras_and_values_do_not_stop_it(serve, connect, caplog):
    viewer = serve()
    client = connect(viewer)
    client.gesture("action", name="Box")
    client.gesture("action", name="Other")
    client.gesture("drop", [(1e9, 0), (0, -1e9)], name="turn X")
    client.send("GestureMessage", content=7)
    for label, value in [
        ("Splat scale", math.nan),
        ("SH degree", 99),
        ("Show", "Other"),
        ("Background", (999, -5)),
        ("Size", (math.nan, -1.0)),
        ("Centre", (math.inf, 0.0, 0.0)),
        ("Turn", (math.nan, 1e300, 0.0)),
        ("Combine", "Other"),
        ("Brush size", -3),
    ]:
        client.set(label, value)
    until(lambda: viewer.editor.options.brush == 4 and viewer.state.settings.style.background == (1, 0, 0))
    until(lambda: viewer.state.scene.splat_scale == 0.05)
    for fault in ({"image_height": 0}, {"fov": math.nan}, {"wxyz": [0.0] * 4}, {"position": [math.inf] * 3}):
        client.orbit_to(1, 160, 120)
        until(lambda: client_camera_of(viewer))
        client.orbit_to(1, 160, 120, **fault)
        until(lambda: client_camera_of(viewer) is None)
    for label, value in [("Splat scale", 1.0), ("Background", (0, 0, 0)), ("Select", "None")]:
        client.set(label, value)
    client.orbit_to(1, 480, 360)
    until(lambda: client_camera_of(viewer) and shows(viewer, client, subject()))
    assert not client.of_type("NotificationShowMessage")
    assert not caplog.records


def test_a_client_cannot_name_a_file(serve, connect, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    client = connect(serve(title="../my scene.ply"))
    client.set("Format", "/../../../mine.ply")
    client.set("Download scene")
    assert "Choose one of" in notice(client, "Download scene failed")
    client.set("Screenshot")
    assert download(client, "my-scene.png")
    assert [path.name for path in tmp_path.rglob("*")] == ["temporary"]


def test_markup_in_a_line_of_text_is_escaped():
    assert "&lt;b&gt;a&lt;/b&gt;<br>&amp;" in as_text("<b>a</b>", "&")


def test_names_that_are_not_unicode_are_spelled_out(serve, connect, views):
    name = b"caf\xe9".decode(errors="surrogateescape")
    client = connect(serve(title=name, views=[replace(views[0], name=name)]))
    client.set("Step", "Next")
    assert "PSNR" in notice(client, "caf\\udce9")
