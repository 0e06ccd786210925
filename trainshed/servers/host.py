"""One server process: `host.py {prefect,embedded,mlflow} DESCRIPTOR`, on a socket that its parent opened."""

import gc
import os
import socket
import sys
from typing import Any

import uvicorn

from trainshed.home import Home
from trainshed.runtime.parallel import when_parent_ends
from trainshed.servers.guard import Guard
from trainshed.servers.retrying import Retrying
from trainshed.servers.sockets import is_loopback


def _application(kind: str) -> Any:
    if kind == "mlflow":
        from trainshed.tracking.server import application

        return application()
    from prefect.server.api.server import create_app

    return Retrying(create_app(ephemeral=kind == "embedded", final=True))


def main(kind: str, descriptor: str) -> None:
    listener = socket.socket(fileno=int(descriptor))
    # Prefect checks the login itself, since its clients send it inside their websockets.
    login = os.environ.get("TRAINSHED_LOGIN") if kind == "mlflow" else None
    gc.disable()  # start-up makes millions of objects and frees few
    application = Guard(_application(kind), is_loopback(listener), login)
    gc.freeze()
    gc.enable()
    # Two first starts must not both create the tables.
    schema_lock = Home.current().lock(f"{kind.replace('embedded', 'prefect')}-schema")

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            with schema_lock:
                await super().startup(sockets)

    server = Server(uvicorn.Config(application, log_level="warning", timeout_graceful_shutdown=2))
    when_parent_ends(lambda: setattr(server, "should_exit", True))
    server.run([listener])
    os._exit(0)  # tearing the interpreter down takes a second


if __name__ == "__main__":
    main(*sys.argv[1:])
