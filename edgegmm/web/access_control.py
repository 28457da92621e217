"""Host, origin and password checks, applied to every request before routing.

An unknown `Host` indicates DNS rebinding, and a foreign `Origin` indicates cross-site request forgery. On loopback with
no password, these two checks are the only protection against other sites that are open in the user's browser.
"""

import base64
import hmac
import ipaddress
import socket
import time
from collections.abc import Callable

from aiohttp import web

from edgegmm.settings.schema.root import WebSettings
from edgegmm.settings.schema.validators import split_address

MAX_LOGIN_FAILURES = 10  # per client address, within LOCKOUT_SECONDS
LOCKOUT_SECONDS = 60
MAX_TRACKED_ADDRESSES = 1024
PAGES = {"/": "index.html", "/overview": "overview.html", "/history": "history.html"}


class AccessControl:
    def __init__(self, settings: WebSettings, clock: Callable[[], float] = time.monotonic) -> None:
        self.settings = settings
        self._clock = clock
        self._failures: dict[str | None, tuple[int, float]] = {}  # address -> (count, time of the first)

    def check_request(self, request: web.Request) -> None:
        """Raise an HTTP 401, 403 or 429 error unless `request` is allowed."""
        host = request.headers.get("Host", "")
        if not self._is_allowed_host(_parse_host_name(host)):
            raise web.HTTPForbidden(text="This host name is not allowed. To allow it, add it to `web.hosts`.")
        if self._is_cross_site(request, host):
            raise web.HTTPForbidden(text="Requests from other sites are refused.")
        if self.settings.password:
            self._check_password(request, self.settings.password)

    def _is_allowed_host(self, name: str) -> bool:
        host_name = socket.gethostname().lower()
        if name in {"localhost", self.settings.host.lower(), *self._get_listed_hosts()}:
            return True
        try:
            # An IP address cannot be rebound, and behind NAT it need not belong to a local interface.
            return ipaddress.ip_address(name).is_loopback or not self.settings.is_loopback
        except ValueError:
            return not self.settings.is_loopback and name in (host_name, f"{host_name.partition('.')[0]}.local")

    def _get_listed_hosts(self) -> list[str]:
        return [name for name in map(_parse_host_name, self.settings.hosts) if name]

    def _is_cross_site(self, request: web.Request, host: str) -> bool:
        if (origin := request.headers.get("Origin")) is not None:
            origin_host = origin.partition("://")[2]
            # A reverse proxy may rewrite Host, but leaves Origin unchanged.
            proxied = _parse_host_name(origin_host) in self._get_listed_hosts() and _parse_host_name(
                origin_host
            ) != _parse_host_name(host)
            if origin_host.lower() != host.lower() and not proxied:
                return True
        # An <img> on another site sends no Origin. A top-level navigation to a page is allowed.
        from_other_site = request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        return from_other_site and not (request.path in PAGES and request.headers.get("Sec-Fetch-Dest") == "document")

    def _check_password(self, request: web.Request, password: str) -> None:
        now = self._clock()
        count, window_start = self._failures.get(request.remote, (0, now))
        if now - window_start >= LOCKOUT_SECONDS:
            count = 0
            window_start = now
        if count >= MAX_LOGIN_FAILURES:
            headers = {"Retry-After": str(LOCKOUT_SECONDS)}
            raise web.HTTPTooManyRequests(text="Too many wrong passwords. Wait a minute.", headers=headers)
        offered = _parse_basic_password(request.headers.get("Authorization", ""))
        if offered is not None:
            if hmac.compare_digest(offered, password.encode(errors="surrogateescape")):
                return
            self._failures[request.remote] = count + 1, window_start
            if len(self._failures) > MAX_TRACKED_ADDRESSES:
                del self._failures[next(iter(self._failures))]
        raise web.HTTPUnauthorized(
            text="Give the password of the `web` section, with any user name.",
            headers={"WWW-Authenticate": 'Basic realm="edgegmm", charset="UTF-8"'},
        )


def _parse_host_name(address: str) -> str:
    try:
        return split_address(address)[0].lower().removesuffix(".")
    except ValueError:
        return ""


def _parse_basic_password(authorization: str) -> bytes | None:
    scheme, _, credentials = authorization.partition(" ")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else None
    except ValueError:
        return None
