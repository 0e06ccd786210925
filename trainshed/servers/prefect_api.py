"""Finding a Prefect server for a command: the team's, that of `trainshed up`, or one started just for it."""

import os
import secrets
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

from trainshed.home import HEARTBEAT_SECONDS, Home, without_login
from trainshed.runtime.errors import InputError, Outage
from trainshed.servers.child import Child
from trainshed.servers.sockets import listen


@dataclass
class Api:
    url: str
    login: str | None
    child: Child | None = None


def server_environment(login: str | None) -> dict[str, str]:
    home = Home.current()
    settings = {
        "TRAINSHED_HOME": str(home.root),
        "PREFECT_HOME": str(home.prefect_folder),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home.prefect_folder / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    }
    return {**os.environ, **settings, **({"PREFECT_SERVER_API_AUTH_STRING": login} if login else {})}


def wait_until_serving(url: str, child: Child) -> None:
    """The socket already listens, so one request waits for the server to start."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while child.process.poll() is None:
        try:
            direct.open(f"{url}/health", timeout=2).close()
        except HTTPError:  # asks for a login
            pass
        except OSError:
            continue
        return
    raise Outage(f"the {child.name} server did not start; see {child.log}")


@cache
def _embedded(home: Home) -> Api:
    home.create()
    login = f"trainshed:{secrets.token_hex()}"
    environment = server_environment(login) | {"PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    with listen("127.0.0.1", 0, "", login) as listener:
        child = Child("embedded-prefect", ["host", "embedded"], environment, listener)
        return Api(f"http://127.0.0.1:{listener.getsockname()[1]}/api", login, child)


def find_api() -> Api:
    """Returns at once; an embedded server goes on starting, and lives as long as this process."""
    if url := os.environ.get("PREFECT_API_URL"):
        parts = urlsplit(url)
        if parts.username:  # out of the address, which logs and error messages repeat
            os.environ["PREFECT_API_AUTH_STRING"] = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            url = os.environ["PREFECT_API_URL"] = without_login(url)
        return Api(url, os.environ.get("PREFECT_API_AUTH_STRING"))
    home = Home.current()
    if (addresses := home.addresses()).serves_prefect:
        return Api(f"{addresses.prefect}/api", os.environ.get("TRAINSHED_LOGIN"))
    return _embedded(home)


@contextmanager
def connected(api: Api) -> Iterator[None]:
    import httpx
    from prefect.settings import (
        PREFECT_API_AUTH_STRING,
        PREFECT_API_URL,
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY,
        temporary_settings,
    )

    if api.child:
        wait_until_serving(api.url, api.child)
    with temporary_settings(
        {
            PREFECT_API_URL: api.url,
            PREFECT_API_AUTH_STRING: api.login,
            PREFECT_FLOWS_HEARTBEAT_FREQUENCY: HEARTBEAT_SECONDS,
        }
    ):
        try:
            yield
        except (httpx.HTTPError, RuntimeError) as error:
            cause = error.__cause__ if isinstance(error, RuntimeError) else error
            if isinstance(cause, httpx.HTTPStatusError) and cause.response.status_code == 401:
                raise InputError(
                    f"Prefect at {api.url} needs a login: set TRAINSHED_LOGIN or PREFECT_API_AUTH_STRING"
                ) from None
            if isinstance(cause, httpx.TransportError):
                raise Outage(f"Prefect at {api.url} does not answer") from None
            raise
        finally:
            if api.child:
                _deliver_logs_and_events()


def _deliver_logs_and_events() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=10)
    EventsWorker.drain_all(timeout=10)
