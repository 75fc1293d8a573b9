"""Who gets in. Every request goes over loopback, to a viewer that the test has started."""

import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import viser
from websockets.datastructures import Headers

from benchmarks.common.viewer_client import Client
from mottle import InputError, MottleError
from mottle.cli.main import main
from mottle.formats.ply.vertices import write_ply
from mottle.viewer import connection
from mottle.viewer.access import Access
from mottle.viewer.server import Viewer
from tests.viewer.subjects import subject

WEBSOCKET = {
    "Upgrade": "websocket",
    "Connection": "Upgrade",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Protocol": f"viser-v{viser.__version__}",
}
LET_IN, REFUSED = (200, 101), (403, 403)


def ask(viewer, path, headers):
    with closing(HTTPConnection("127.0.0.1", viewer.server.get_port(), timeout=120)) as client:
        client.request("GET", path, headers=headers)
        response = client.getresponse()
        return response, response.read()


def statuses(viewer, host, path="/", **headers):
    """Of a request for the page, and of one for the websocket as the page at `host` would make it."""
    page = {"Host": host} | {name.replace("_", "-"): value for name, value in headers.items()}
    socket_headers = WEBSOCKET | {"Origin": f"http://{host}"} | page
    return tuple(ask(viewer, path, each)[0].status for each in (page, socket_headers))


def test_only_the_names_that_it_is_served_under_are_answered(serve, caplog):
    viewer = serve(allowed_hosts=["viewer.test"])
    port = viewer.server.get_port()
    for host in (f"127.0.0.1:{port}", "localhost:9000", f"[::1]:{port}", "viewer.test", "Viewer.test.:8443"):
        assert statuses(viewer, host) == LET_IN, host
    for host in (
        f"other.test:{port}",
        "localhost.other.test",
        "127.0.0.1.other.test",
        "192.0.2.7",
        "a@localhost",
        "",
    ):
        assert statuses(viewer, host) == REFUSED, host
    assert b"--allow-host" in ask(viewer, "/", {"Host": "other.test"})[1]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_another_sites_page_gets_nothing_but_a_named_proxys_does(serve):
    viewer, here = serve(allowed_hosts=["https://viewer.test/garden/"]), "127.0.0.1:8080"
    for origin in ("http://other.test", "http://127.0.0.1:3000", "null"):
        assert statuses(viewer, here, Origin=origin) == REFUSED, origin
    assert statuses(viewer, here, Origin="http://other.test", X_Forwarded_Host="other.test") == REFUSED
    assert statuses(viewer, here, Origin="https://viewer.test", X_Forwarded_Host="viewer.test") == LET_IN
    assert statuses(viewer, here, Origin="https://viewer.test:8443") == LET_IN


def test_a_query_that_would_point_the_page_at_another_server_is_dropped(serve):
    response, body = ask(serve(), "/?websocket=ws://other.test", {})
    assert (response.status, response.headers["Location"], body) == (303, "./", b"")


def test_beyond_loopback_every_request_needs_the_printed_token(serve, cleanup):
    viewer = serve(host="0.0.0.0")
    path, here = urlsplit(viewer.url).path, f"127.0.0.1:{viewer.server.get_port()}"
    assert len(path) == 34 and viewer.greeting().startswith(f"Viewer: http://{here}{path}\n")
    assert f"http://{socket.gethostname()}:{viewer.server.get_port()}{path}" in viewer.greeting()
    for right in (path, path[:-1]):
        assert statuses(viewer, here, right) == statuses(viewer, socket.gethostname(), right) == LET_IN
    for wrong in ("/", "/index.html", path[:-2], f"{path[:-1]}0/", f"/{32 * '0'}/", f"/a{path}"):
        assert statuses(viewer, here, wrong) == REFUSED, wrong
    assert statuses(viewer, "other.test", path) == REFUSED
    cleanup.enter_context(closing(Client(viewer.url))).wait_for_page()


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_no_token(host):
    assert Access(host).token is None


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("0.0.0.0", "192.0.2.7"),
        ("192.0.2.7", "192.0.2.7:80"),
        ("box.test", "BOX.test"),
        ("2001:db8::7", "[2001:db8::7]"),
    ],
)
def test_the_address_listened_on_is_accepted_with_a_token_of_its_own(host, name):
    access, headers = Access(host), Headers(Host=name)
    assert access.refusal(access.prefix, headers, "192.0.2.7") is None
    assert "token" in access.refusal(Access(host).prefix, headers, "192.0.2.7")
    assert "name" in access.refusal(access.prefix, Headers(Host="192.0.2.8"), "192.0.2.7")


@pytest.mark.parametrize("name", ["", "*", "*.example.org", "a b", "http://["])
def test_what_is_no_name_cannot_be_allowed(name):
    with pytest.raises(InputError, match="--allow-host"):
        Access("127.0.0.1", [name])


def test_a_server_that_escaped_the_guard_is_not_left_running(monkeypatch):
    guarding = connection._guarding

    def failing(access):
        with guarding(access):
            yield connection.threading.Event()

    monkeypatch.setattr(connection, "_guarding", connection.contextmanager(failing))
    with pytest.raises(MottleError, match="cannot be kept private"):
        connection.PrivateServer()


def test_the_command_passes_its_names_on(tmp_path, monkeypatch):
    write_ply(tmp_path / "scene.ply", subject())
    seen = []
    monkeypatch.setattr(
        Viewer, "wait", lambda it: seen.extend(statuses(it, f"{name}.test") for name in "abc")
    )
    flags = ["--port", "0", "--device", "cpu", "--allow-host", "a.test", "b.test"]
    main(["view", str(tmp_path / "scene.ply"), *flags])
    assert seen == [LET_IN, LET_IN, REFUSED]
