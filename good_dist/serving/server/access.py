"""Who may ask the server: whoever has its token or, if it has none, any program on the same machine."""

import ipaddress
import secrets
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from good_sharding.errors import UserError

TOKEN_VARIABLE = "GOOD_DIST_TOKEN"  # not an option, which every user of the machine could read in `ps`
MIN_TOKEN_LENGTH = 16
OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}  # they tell nothing about products or markets
_NEW_TOKEN = f"Set {TOKEN_VARIABLE} to a secret, such as the output of `openssl rand -hex 32`."


def check_token(host: str, token: str | None) -> None:
    """Refuse to listen beyond loopback without a token, and refuse a token that could be guessed."""
    if token is None and not _is_loopback(host):
        raise UserError(f'--host "{host}" lets other machines ask, so the server needs a token. {_NEW_TOKEN}')
    if token is not None and len(token) < MIN_TOKEN_LENGTH:
        raise UserError(f"The token must have at least {MIN_TOKEN_LENGTH} characters. {_NEW_TOKEN}")


class AccessMiddleware:
    """Turns a request away before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope["type"] == "http" and scope["path"] not in OPEN_PATHS
        refusal = self._refusal(Headers(scope=scope)) if is_guarded else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        if self._token is None:
            # A web page can reach loopback through a name of its own, and so can a proxy's clients.
            if _is_loopback(_host_name(headers.get("host", ""))):
                return None
            detail = f"Without a token, the server answers only under localhost. {_NEW_TOKEN}"
            return JSONResponse({"detail": detail}, HTTPStatus.FORBIDDEN)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and secrets.compare_digest(
            given.encode("latin-1"), self._token.encode()
        ):
            return None
        detail = 'The token is missing or wrong. Send the header "Authorization: Bearer TOKEN".'
        return JSONResponse({"detail": detail}, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})


def _host_name(header: str) -> str:
    """The Host header without its port."""
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
