"""Repeating a request that Prefect rolled back, with a 503, because another wrote to SQLite meanwhile."""

import asyncio
import random

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LONGEST_PAUSES = [0.02 * 1.5**attempt for attempt in range(14)]  # seconds


class Retrying:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received: list[Message] = []
        for pause in _LONGEST_PAUSES:
            if await self._is_answered(scope, _replaying(received, receive), send):
                return None
            await asyncio.sleep(random.uniform(0, pause))
        return await self._app(scope, _replaying(received, receive), send)

    async def _is_answered(self, scope: Scope, receive: Receive, send: Send) -> bool:
        is_busy = False

        async def send_unless_busy(message: Message) -> None:
            nonlocal is_busy
            is_busy = is_busy or message.get("status") == 503
            if not is_busy:
                await send(message)

        try:
            await self._app(dict(scope), receive, send_unless_busy)
        except Exception:  # Starlette raises an error again once it has answered for it
            if not is_busy:
                raise
        return not is_busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    earlier = iter(received.copy())

    async def replay() -> Message:
        if not (message := next(earlier, None)):
            received.append(message := await receive())
        return message

    return replay
