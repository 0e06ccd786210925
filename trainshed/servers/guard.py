"""Keeping other web pages, and on a network other people, away from both servers."""

import base64
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")


class Guard:
    def __init__(self, app: ASGIApp, is_loopback: bool, login: str | None) -> None:
        self._app = app
        self._is_loopback = is_loopback
        self._authorization = login and b"Basic " + base64.b64encode(login.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope["path"], Headers(scope=scope))
        if refusal is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            await refusal(scope, receive, send)

    def _refusal(self, path: str, headers: Headers) -> PlainTextResponse | None:
        host = headers.get("host", "")
        # A page can point a name of its own at 127.0.0.1, and would then count as the same origin.
        if self._is_loopback and urlsplit(f"//{host}").hostname not in LOOPBACK_NAMES:
            return PlainTextResponse("This server answers on loopback only.", 403)
        if "origin" in headers and urlsplit(headers["origin"]).netloc != host:
            return PlainTextResponse("Requests from other origins are refused.", 403)
        if "/mlflow/assistant" in path:  # it can run shell commands on this machine
            return PlainTextResponse("MLflow's assistant is off.", 403)
        given = headers.get("authorization", "").encode()
        if self._authorization and not secrets.compare_digest(given, self._authorization):
            return PlainTextResponse("A login is needed.", 401, {"WWW-Authenticate": 'Basic realm="Trainshed"'})
        return None
