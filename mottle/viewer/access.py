"""Which requests the viewer answers.

A browser lets any page talk to any address, this machine's included. Such a page gives itself away by its
Origin, or, if it has pointed its own domain at this machine (DNS rebinding), by the name in Host.
"""

import ipaddress
import re
import secrets
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from websockets.datastructures import Headers

from mottle.errors import InputError

LOOPBACK = "127.0.0.1"
EVERY_ADDRESS = {"0.0.0.0": LOOPBACK, "::": "::1"}  # each with the address that reaches it from here

_AUTHORITY = re.compile(r"(?P<name>[\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", re.ASCII | re.IGNORECASE)


class Access:
    """The rules of a server that listens on `host`, and that proxies serve under `allowed_hosts`."""

    def __init__(self, host: str, allowed_hosts: Sequence[str] = ()) -> None:
        given = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._allowed = {_allowed_name(each) for each in given}
        self._own = {_normalized(host)}
        if host in EVERY_ADDRESS:
            machine = _normalized(socket.gethostname())
            self._own |= {machine, machine.partition(".")[0], f"{machine.partition('.')[0]}.local"}
        self.token = None if _is_loopback(_normalized(host)) else secrets.token_hex(16)

    @property
    def prefix(self) -> str:
        """What begins every path. The page opens its websocket at its own path, and so passes the token on."""
        return "" if self.token is None else f"/{self.token}/"

    def refusal(self, path: str, headers: Headers, local_address: str) -> str | None:
        """Why a request that arrived at `local_address` gets no answer; None if it gets one."""
        hosts = headers.get_all("Host")
        forwarded = [each.strip() for line in headers.get_all("X-Forwarded-Host") for each in line.split(",")]
        served = self._own | self._allowed | {_normalized(local_address)}
        names = [_name_in(each) for each in hosts + forwarded]
        if len(hosts) != 1 or not all(name and (name in served or _is_loopback(name)) for name in names):
            return "The viewer is not served under this name. If the name is yours, start it with --allow-host NAME."
        for origin in headers.get_all("Origin"):
            page = origin.partition("://")[2]
            if page not in hosts + forwarded and _name_in(page) not in self._allowed:
                return "The viewer serves only its own page. Behind a proxy, start it with --allow-host NAME."
        if self.token and not secrets.compare_digest(_first_segment(path), self.token.encode()):
            return "This viewer needs its token. Open the whole address that it printed when it started."
        return None


def _first_segment(path: str) -> bytes:
    return re.split(r"[/?]", path.removeprefix("/"))[0].encode(errors="replace")


def _name_in(authority: str) -> str | None:
    """Without the port, which a tunnel or a container may have changed."""
    match = _AUTHORITY.fullmatch(authority)
    return _normalized(match["name"].strip("[]")) if match else None


def _normalized(name: str) -> str:
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.lower().removesuffix(".")


def _allowed_name(given: str) -> str:
    """From a name, an address, or a URL as it is copied from the browser."""
    try:
        return str(ipaddress.ip_address(given))
    except ValueError:
        pass
    try:
        name = _name_in(urlsplit(given if "://" in given else f"//{given}").netloc.encode("idna").decode())
    except ValueError:
        name = None
    if not name:
        raise InputError(
            f"--allow-host {given} is not a host name. Give one in full, such as viewer.example.org."
        )
    return name


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
