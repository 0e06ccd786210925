"""A real PostgreSQL and a real S3-compatible server, on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.project import until
from tests.servers.site import answers, free_port

PASSWORD = "correct-horse-battery"


class Postgres:
    """It refuses to run as root."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"postgresql://shed@127.0.0.1:{self.port}/postgres"
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        self._run("initdb", "-D", "data", "-U", "shed", "--pwfile", "password", "-A", "scram-sha-256", "--no-sync")

    def _run(self, program, *arguments):
        path = shutil.which(program) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        user = "nobody" if os.geteuid() == 0 else None
        subprocess.run([path, *arguments], cwd=self.folder, user=user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-p {self.port} -h 127.0.0.1 -k '' -F", "start")

    def stop(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        (server := Postgres(Path(folder))).start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def minio(folder):
    """Yields the variables by which a client reaches it."""
    address = f"127.0.0.1:{free_port()}"
    login = {"MINIO_ROOT_USER": "shed", "MINIO_ROOT_PASSWORD": PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", address, "--certs-dir", folder / "certs", folder / "objects"]
    with subprocess.Popen(command, env=os.environ | login) as server:
        try:
            until(lambda: answers(f"http://{address}/minio/health/cluster"))
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": "shed",
                "AWS_SECRET_ACCESS_KEY": PASSWORD,
            }
        finally:
            server.kill()
