"""Where Trainshed keeps its state, and which servers it talks to."""

import fcntl
import glob
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from filelock import BaseFileLock, FileLock

from trainshed.moves import fixed_part, moved
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Document, fingerprint, publishing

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
    deployed_from: Path | None = None  # where the home was when its deployments were last checked


class Places(Document):
    """Every path that the home has had, with the present one last."""

    FILE: ClassVar[str] = "places.json"
    roots: list[Path]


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
    is_scratch: bool = False  # a backtest's, which has its own MLflow store whatever is set, and tells Prefect nothing
    clock: float | None = field(default=None, compare=False)

    @classmethod
    def current(cls) -> "Home":
        return _scratch.get() or cls(Path(os.environ.get("TRAINSHED_HOME") or ".trainshed").expanduser().resolve())

    def now(self) -> float:
        """For whatever decides by the age of rows or models. A backtest sets it to its data's time."""
        return time.time() if self.clock is None else self.clock

    def cache(self, kind: str) -> Path:
        return self.root / "cache" / kind

    def jobs(self, name: str) -> Path:
        return self.root / "jobs" / name

    @property
    def frames(self) -> Path:
        return self.root / "frames"

    @property
    def backtests(self) -> Path:
        return self.root / "backtests"

    def create(self) -> None:
        if not self.root.exists():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds copies of the data
            (self.root / ".gitignore").write_text("*\n")

    @property
    def id(self) -> str:
        """Tells its runs from those of other homes, which may have the same path, or be copies of it."""
        return _identity(self)

    def places(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return Places.read(self.root).roots
        return []

    def note_places(self, *formers: Path) -> None:
        with self.lock("places"):
            known = self.places()
            roots = [*(root for root in dict.fromkeys([*known, *formers]) if root != self.root), self.root]
            if roots != known:
                Places(roots=roots).write(self.root)

    def moves(self) -> dict[str, str]:
        """From each of its places to the present one, which may lie inside another. None if it never moved."""
        formers = [former for former in self.places() if former != self.root]
        return dict.fromkeys(map(str, [*formers, self.root] if formers else []), str(self.root))

    def follow(self, place: str) -> str:
        """Where a stored path or glob is now: in the home, or among the files that came along with it."""
        if Path(inside := moved(place, moves := self.moves())).is_relative_to(self.root):
            return inside
        for former in map(Path, reversed(moves)):
            for old, new in zip(map(str, former.parents), map(str, self.root.parents), strict=False):
                if (found := moved(place, {old: new})) != place and os.path.lexists(found):
                    return found
                pattern = moved(place, {glob.escape(old): glob.escape(new)})
                if pattern != place and os.path.lexists(fixed_part(pattern)):
                    return pattern
        return place

    def lock(self, name: str) -> BaseFileLock:
        """The system frees it when its holder dies, however it dies."""
        self.create()
        return FileLock(self.root / "locks" / f"{name}.lock")

    def addresses(self) -> Addresses:
        with suppress(FileNotFoundError):
            addresses = Addresses.read(self.root)
            if not is_held(self.lock("up")):
                addresses.serves_prefect = addresses.serves_mlflow = False
            return addresses
        return Addresses()

    @property
    def mlflow_file(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_store(self) -> str:
        return f"sqlite:///{_fit_for_a_url(self.mlflow_file)}"

    @property
    def prefect_folder(self) -> Path:
        return _fit_for_a_url(self.root / "prefect")

    def teams_mlflow(self) -> str:
        """Empty where the home uses its own."""
        return "" if self.is_scratch else os.environ.get("MLFLOW_TRACKING_URI", "")

    def tracking_uri(self) -> str:
        if uri := self.teams_mlflow():
            return without_login(uri) if uri.startswith("http") else uri
        return addresses.mlflow if (addresses := self.addresses()).serves_mlflow else self.mlflow_store

    def export_mlflow_login(self) -> None:
        """Into the variables that MLflow's clients read, and out of the address, which error messages repeat."""
        parts = urlsplit(self.teams_mlflow())
        if parts.scheme.startswith("http") and parts.username:
            user, password = unquote(parts.username), unquote(parts.password or "")
            os.environ["MLFLOW_TRACKING_URI"] = self.tracking_uri()
        elif self.uses_own_mlflow() and (login := os.environ.get("TRAINSHED_LOGIN")) and self.addresses().serves_mlflow:
            user, _, password = login.partition(":")
        else:
            return
        os.environ.update(MLFLOW_TRACKING_USERNAME=user, MLFLOW_TRACKING_PASSWORD=password)

    def uses_own_mlflow(self) -> bool:
        return not self.teams_mlflow()

    def mlflow_ui(self) -> str:
        uri = os.environ.get("TRAINSHED_MLFLOW_UI") or self.teams_mlflow()
        return without_login(uri).rstrip("/") if uri.startswith("http") else self.addresses().mlflow


_scratch: ContextVar[Home | None] = ContextVar("scratch", default=None)


@contextmanager
def working_in_scratch(root: Path, clock: float | None) -> Iterator[None]:
    """For this thread and its tasks alone, so that the caller's other threads keep the real home."""
    token = _scratch.set(Home(root, True, clock))
    try:
        yield
    finally:
        _scratch.reset(token)


def _fit_for_a_url(store: Path) -> Path:
    """Both libraries put the path into a database URL as it is, where these would lead to another file."""
    if found := re.search(r"\?|%[0-9A-Fa-f]{2}", str(store)):
        raise InputError(f"{store.parent}: a home's path cannot hold {found[0]!r}; rename the folder, or move the home")
    return store


@cache
def _identity(home: Home) -> str:
    with home.lock("id"):
        if not (file := home.root / "id").exists():
            with publishing(file) as draft:
                draft.write_text(uuid.uuid4().hex)
        return fingerprint(file.read_text(), str(home.root), file.stat().st_ino)


def prefect_ui() -> str:
    if api := os.environ.get("PREFECT_API_URL"):
        return without_login(os.environ.get("PREFECT_UI_URL") or api.rstrip("/").removesuffix("/api"))
    return Home.current().addresses().prefect
