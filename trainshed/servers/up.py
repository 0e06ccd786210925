"""`trainshed up`: start what is missing, deploy the recipes, and keep it all running."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from filelock import Timeout

from trainshed.home import Addresses, Home, prefect_ui
from trainshed.recipe.loading import load_recipe
from trainshed.recipe.schema import Recipe
from trainshed.runtime.errors import InputError
from trainshed.runtime.machine import machine_name
from trainshed.servers.child import Child
from trainshed.servers.prefect_api import connected, find_api, server_environment, wait_until_serving
from trainshed.servers.sockets import address_of, listen

log = logging.getLogger(__name__)


def up(files: list[Path], host: str, prefect_port: int, mlflow_port: int, on_ready: Callable[[str, str], None]) -> None:
    """Runs until SIGINT or SIGTERM. `on_ready` gets the addresses of Prefect's UI and MLflow's."""
    recipes = _read_recipes(files)
    home, login = Home.current(), os.environ.get("TRAINSHED_LOGIN")
    stopping = threading.Event()
    with ExitStack() as stack:
        addresses = Addresses(
            serves_prefect=not os.environ.get("PREFECT_API_URL"),
            serves_mlflow=home.uses_own_mlflow(),
            deployed_from=home.addresses().deployed_from,
        )
        is_serving = addresses.serves_prefect or addresses.serves_mlflow  # otherwise each machine may have a worker
        try:
            stack.enter_context(home.lock("up" if is_serving else f"up-{machine_name()}").acquire(timeout=1))
        except Timeout:
            raise InputError(f"`trainshed up` is already running for {home.root}") from None
        wanted = {"prefect": prefect_port} if addresses.serves_prefect else {}
        wanted |= {"mlflow": mlflow_port} if addresses.serves_mlflow else {}
        # The sockets stay open here, so that while a server restarts its callers wait and are not refused.
        listeners = {
            kind: stack.enter_context(listen(host, port, f"--{kind}-port", login)) for kind, port in wanted.items()
        }
        for kind, listener in listeners.items():
            setattr(addresses, kind, address_of(listener))
        if is_serving:
            addresses.write(home.root)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: stopping.set())

        children = [
            Child(kind, ["host", kind], server_environment(login), listener) for kind, listener in listeners.items()
        ]
        for child in children:
            stack.callback(child.stop)
        from trainshed.servers.deployments import create_pool, deploy, follow_home, queues_of  # while the servers start
        from trainshed.tracking.relocation import settle

        for child in children:
            wait_until_serving(getattr(addresses, child.name), child)
        api = find_api()
        with connected(api):
            create_pool()
            if addresses.serves_prefect and addresses.deployed_from != home.root:
                settle(home)
                follow_home([recipe.name for recipe in recipes.values()])
                addresses.deployed_from = home.root
                addresses.write(home.root)
            for file, recipe in recipes.items():
                deploy(recipe, file)
        queues = (
            []
            if addresses.serves_prefect
            else [queue for recipe in recipes.values() for queue in queues_of(recipe.name)]
        )
        name = "worker" if is_serving else f"worker-{machine_name()}"
        children.append(Child(name, ["worker", *queues], _worker_environment(api.url, api.login)))
        stack.callback(children[-1].stop)
        children[-1].wait_for_line("started!")
        on_ready(prefect_ui(), home.mlflow_ui())
        while not stopping.wait(1):
            _keep_running(children)


def deploy_to(pool: str, files: list[Path]) -> None:
    recipes = _read_recipes(files)
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError("deploy is for a team's Prefect server; set PREFECT_API_URL, or use `trainshed up`")
    from trainshed.servers.deployments import deploy

    with connected(find_api()):
        for file, recipe in recipes.items():
            deploy(recipe, file, pool)


def _read_recipes(files: list[Path]) -> dict[Path, Recipe]:
    recipes = {file.absolute(): load_recipe(file) for file in files}
    owners: dict[str, Path] = {}
    for file, recipe in recipes.items():
        if (other := owners.setdefault(recipe.name, file)) != file:
            raise InputError(f"{other} and {file} have the same name, {recipe.name}")
    return recipes


def _worker_environment(api_url: str, login: str | None) -> dict[str, str]:
    home = Home.current()
    home.export_mlflow_login()
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
        "TRAINSHED_HOME": str(home.root),
        "PREFECT_API_URL": api_url,
        "PREFECT_WORKER_QUERY_SECONDS": os.environ.get("PREFECT_WORKER_QUERY_SECONDS", "2"),
        **({"PREFECT_API_AUTH_STRING": login} if login else {}),
    }


def _keep_running(children: list[Child]) -> None:
    for child in children:
        try:
            child.trim_log()
            if child.process.poll() is not None:
                log.warning("The %s process ended, and is started again; see %s", child.name, child.log)
                child.restart()
        except OSError as error:  # such as a full disk: try again in a second
            log.warning("Could not restart the %s process: %s", child.name, error)
