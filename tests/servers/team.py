"""The Compose file's services as plain processes: its own commands and variables, with loopback for its network."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.project import until
from tests.servers.site import free_port
from tests.servers.stores import PASSWORD, postgres

INFRA = Path(__file__).parents[2] / "infra"
SECRETS = ["POSTGRES_PASSWORD", "STORAGE_PASSWORD", "MLFLOW_PASSWORD", "MLFLOW_SECRET", "PREFECT_PASSWORD"]
VARIABLES = dict.fromkeys(SECRETS, PASSWORD) | {"RECIPES": "/recipes", "MLFLOW_WORKERS": "1"}


def compose_config(profile, variables=VARIABLES):
    command = ["docker-compose", "-f", INFRA / "compose.yaml", "--env-file", os.devnull, "--profile", profile]
    return subprocess.run(
        [*command, "config", "--format", "json"],
        env={"PATH": os.environ["PATH"]} | variables,
        capture_output=True,
        text=True,
    )


def kill_all(pid):
    with suppress(psutil.NoSuchProcess):
        processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _service(service, folder):
    folder.mkdir()
    variables = os.environ | service["environment"] | {"PREFECT_HOME": str(folder), "HOME": str(folder)}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(service["command"], env=variables, cwd=folder, stdout=log, stderr=log) as process,
    ):

        def is_healthy():
            assert process.poll() is None, (folder / "log").read_text()
            return not subprocess.run(service["healthcheck"]["test"][1:], env=variables, capture_output=True).returncode

        try:
            until(is_healthy, 180)
            yield
        finally:
            kill_all(process.pid)


@contextmanager
def team_servers(folder):
    """Yields a worker's variables."""
    with ExitStack() as stack:
        database = stack.enter_context(postgres())
        with psycopg.connect(database.url, password=PASSWORD, autocommit=True) as connection:
            for statement in (INFRA / "databases.sql").read_text().splitlines():
                connection.execute(statement)
        ports = {"5432": database.port, "9000": free_port(), "5000": free_port(), "4200": free_port()}
        text = re.sub(
            r"\b(postgres|storage|mlflow|prefect)(?=:\d{4})|0\.0\.0\.0", "127.0.0.1", compose_config("cpu").stdout
        )
        text = re.sub(r"(?<=[:=/])(5432|9000|5000|4200)\b", lambda port: str(ports[port[0]]), text)
        services = json.loads(text.replace('"/state/', f'"{folder}/').replace('"/infra/', f'"{INFRA}/'))["services"]
        for name in ("storage", "mlflow", "prefect"):
            stack.enter_context(_service(services[name], folder / name))
        yield services["worker"]["environment"]
