"""Helper processes that end with their parent, even when it is killed."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping

from trainshed.home import Home
from trainshed.runtime.errors import Outage

_MOST_LOG_BYTES = 20 << 20


class Child:
    """`python -m trainshed.servers.<module>`. It stops when its standard input closes."""

    def __init__(
        self,
        name: str,
        arguments: list[str],
        environment: Mapping[str, str],
        listener: socket.socket | None = None,
    ) -> None:
        self.name = name
        self.log = Home.current().root / "logs" / f"{name}.log"
        self._descriptors = [listener.fileno()] if listener else []
        module, *rest = arguments
        self._command = [
            sys.executable,
            "-P",
            "-m",
            f"trainshed.servers.{module}",
            *rest,
            *map(str, self._descriptors),
        ]
        self._environment = environment
        self.process = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            self._log_start = output.tell()
            return subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=self._environment,
                pass_fds=self._descriptors,
                start_new_session=True,  # Ctrl-C reaches the parent alone, which stops its children in order
            )

    def wait_for_line(self, ending: str) -> None:
        while f"{ending}\n".encode() not in self.log.read_bytes()[self._log_start :]:
            if self.process.poll() is not None:
                raise Outage(f"the {self.name} did not start; see {self.log}")
            time.sleep(0.1)

    def restart(self) -> None:
        self.stop()
        self.process = self._spawn()

    def trim_log(self) -> None:
        if self.log.stat().st_size > _MOST_LOG_BYTES:
            os.truncate(self.log, 0)

    def stop(self, seconds: float = 20) -> None:
        try:
            if self.process.stdin:
                self.process.stdin.close()
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
