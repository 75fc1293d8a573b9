"""Reads what a `Client` without a browser has received."""

import json

from mottle.viewer.pictures import Style, draw
from mottle.viewer.space import ClientCamera
from tests.viewer.subjects import alike, decoded, until

JPEG_DECIBELS = 33  # a still frame of this scene is above it; a draft or another view is below


def client_camera_of(viewer, number=-1):
    return ClientCamera.of(list(viewer.server.get_clients().values())[number].camera)


def shows(viewer, client, gaussians, style=None, *, number=-1):
    """Whether the client's newest frame is what its camera sees of `gaussians`."""
    expected = draw(
        gaussians, viewer.state.space.camera_of(client_camera_of(viewer, number)), style or Style()
    )
    return alike(decoded(client.frames[-1][1]), expected, JPEG_DECIBELS)


def notice(client, title):
    """The body of the first notification whose title starts so."""

    def found():
        props = (message["props"] for message in client.of_type("NotificationShowMessage"))
        return next((each for each in props if each["title"].startswith(title)), None)

    return until(found)["body"]


def notices(client):
    """The properties of the notifications that have not been removed, as the server has last told them."""
    shown = {}
    for message in list(client.messages):
        if message["type"] in ("NotificationShowMessage", "NotificationUpdateMessage"):
            shown[message["uuid"]] = message["props"]
        elif message["type"] == "RemoveNotificationMessage":
            shown.pop(message["uuid"], None)
    return list(shown.values())


def has_text(client, text):
    return any(text in str(message) for message in client.messages)


def download(client, name):
    def whole():
        for start in client.of_type("FileTransferStartDownload"):
            parts = client.of_type("FileTransferPart")
            parts = [part["content"] for part in parts if part["transfer_uuid"] == start["transfer_uuid"]]
            if start["filename"] == name and len(parts) == start["part_count"]:
                return b"".join(parts)
        return None

    return until(whole)


def state_of(client, label):
    """The properties and the value of the control that first had this label, as the server has last told them."""
    messages = list(client.messages)
    [first] = [each for each in messages if each.get("props", {}).get("label") == label]
    state = first["props"] | {"value": first.get("value")}
    for message in messages:
        if message["type"] == "GuiUpdateMessage" and message["uuid"] == first["uuid"]:
            state |= message["updates"]
    return state


def page_state(client):
    """What the page's own script was last told to show."""
    calls = [each["source"] for each in client.of_type("RunJavascriptMessage")]
    last = next((each for each in reversed(calls) if each.startswith("mottle.show(")), None)
    return json.loads(last.removeprefix("mottle.show(").removesuffix(");")) if last else {"disabled": []}
