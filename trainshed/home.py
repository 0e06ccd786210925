"""Where Trainshed keeps its state, and which servers it talks to."""

import fcntl
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from filelock import BaseFileLock, FileLock

from trainshed.storage import Document, publishing

PREFECT_PORT = 4200
MLFLOW_PORT = 5000
HEARTBEAT_SECONDS = 30  # the least that Prefect allows


class Addresses(Document):
    """Where `trainshed up` serves, or last served."""

    FILE: ClassVar[str] = "servers.json"
    prefect: str = f"http://127.0.0.1:{PREFECT_PORT}"
    mlflow: str = f"http://127.0.0.1:{MLFLOW_PORT}"
    serves_prefect: bool = False
    serves_mlflow: bool = False


def is_held(lock: BaseFileLock) -> bool:
    """Asks with a shared lock, so that two who ask at once do not take each other for the holder."""
    try:
        with Path(lock.lock_file).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def without_login(url: str) -> str:
    parts = urlsplit(url)
    return url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1) if "@" in parts.netloc else url


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def current(cls) -> "Home":
        return cls(Path(os.environ.get("TRAINSHED_HOME") or ".trainshed").expanduser().resolve())

    def cache(self, kind: str) -> Path:
        return self.root / "cache" / kind

    def jobs(self, name: str) -> Path:
        return self.root / "jobs" / name

    def create(self) -> None:
        if not self.root.exists():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of the data
            (self.root / ".gitignore").write_text("*\n")

    @property
    def id(self) -> str:
        """Tells its runs from those of other homes, which may well have the same path."""
        with self.lock("id"):
            if not (file := self.root / "id").exists():
                with publishing(file) as draft:
                    draft.write_text(uuid.uuid4().hex)
            return file.read_text()

    def lock(self, name: str) -> BaseFileLock:
        """The system frees it when its holder dies, however it dies."""
        self.create()
        return FileLock(self.root / "locks" / f"{name}.lock")

    def addresses(self) -> Addresses:
        with suppress(FileNotFoundError):
            addresses = Addresses.read(self.root)
            return (
                addresses if is_held(self.lock("up")) else Addresses(prefect=addresses.prefect, mlflow=addresses.mlflow)
            )
        return Addresses()

    @property
    def mlflow_store(self) -> str:
        return f"sqlite:///{self.root / 'mlflow.db'}"

    def tracking_uri(self) -> str:
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            parts = urlsplit(uri)
            if parts.scheme.startswith("http") and parts.username:
                # Out of the address, which error messages repeat.
                os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(parts.username)
                os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(parts.password or "")
                uri = os.environ["MLFLOW_TRACKING_URI"] = without_login(uri)
            return uri
        addresses = self.addresses()
        if addresses.serves_mlflow and (login := os.environ.get("TRAINSHED_LOGIN")):
            os.environ["MLFLOW_TRACKING_USERNAME"], _, os.environ["MLFLOW_TRACKING_PASSWORD"] = login.partition(":")
        return addresses.mlflow if addresses.serves_mlflow else self.mlflow_store

    def uses_own_mlflow(self) -> bool:
        return not os.environ.get("MLFLOW_TRACKING_URI")

    def mlflow_ui(self) -> str:
        uri = os.environ.get("TRAINSHED_MLFLOW_UI") or os.environ.get("MLFLOW_TRACKING_URI", "")
        return without_login(uri).rstrip("/") if uri.startswith("http") else self.addresses().mlflow


def prefect_ui() -> str:
    if api := os.environ.get("PREFECT_API_URL"):
        return without_login(os.environ.get("PREFECT_UI_URL") or api.rstrip("/").removesuffix("/api"))
    return Home.current().addresses().prefect
