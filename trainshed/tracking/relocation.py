"""An SQLite store has its artifacts in the folder beside it, wherever that has been moved or copied to.

MLflow keeps absolute addresses, and has no call to change them, so they are rewritten in its tables.
"""

import logging
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow.utils.file_utils import local_file_uri_to_path
from sqlalchemy import make_url

from trainshed.home import Home
from trainshed.runtime.storage import PARTIAL, publishing, sweep_drafts

log = logging.getLogger(__name__)

_ARTIFACTS = "artifacts"
_ADDRESSES = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
# Another tool's experiment in the same store has runs, and none of them ours. One of ours may have been renamed.
_OUR_EXPERIMENTS = """
    SELECT artifact_location FROM experiments
    WHERE artifact_location LIKE 'file:///%/artifacts/%' AND (
        experiment_id IN (SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = 'trainshed.job')
        OR artifact_location LIKE '%/artifacts/' || name AND experiment_id NOT IN (SELECT experiment_id FROM runs)
    )
"""
_FOLDERS_IN_USE = """
    SELECT artifact_uri FROM runs
    UNION SELECT artifact_location FROM logged_models WHERE lifecycle_stage = 'active'
"""


def sqlite_store(home: Home) -> Path | None:
    """The file, unless MLflow is another kind of database or a team's server."""
    uri = home.teams_mlflow() or home.mlflow_store
    return Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite:") else None


def artifacts_beside(store: Path) -> Path:
    return store.with_name(_ARTIFACTS)


def settle(home: Home) -> None:
    """Bring the stores up to date with where they are. Each step is safe to repeat after a crash."""
    with home.lock("mlflow-schema"):
        for store in dict.fromkeys([home.mlflow_file, sqlite_store(home)]):
            if store and store.exists():
                with closing(sqlite3.connect(store, timeout=60)) as database:
                    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'logged_models'").fetchone():
                        _relocate(database, store, home)
        home.note_places()


def _relocate(database: sqlite3.Connection, store: Path, home: Home) -> None:
    here, is_own = artifacts_beside(store), store == home.mlflow_file
    found = {location.rpartition("/")[0] for (location,) in database.execute(_OUR_EXPERIMENTS)}
    formers = sorted(
        location for location in found if location.endswith(f"/{_ARTIFACTS}") and location != here.as_uri()
    )
    # A home that notes its places has always kept its files to itself.
    if not (is_own and home.places()):
        for former in formers:
            _bring_in(database, former, here, [] if is_own else [home.root / _ARTIFACTS])
    if is_own:  # before the addresses, which are all that tells where a home of format 1 has been
        home.note_places(*(Path(local_file_uri_to_path(former)).parent for former in formers))
    with database:
        for former in formers:
            log.info("The files of MLflow's runs and models are now in %s", here)
            for table, column in _ADDRESSES:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{former}/", "new": f"{here.as_uri()}/"},
                )


def _bring_in(database: sqlite3.Connection, former: str, here: Path, others: list[Path]) -> None:
    """In format 1, a copy went on writing to the original. Copy from there what is missing here."""
    root = Path(local_file_uri_to_path(former))
    for (address,) in database.execute(_FOLDERS_IN_USE).fetchall():
        if (address or "").startswith(f"{former}/"):
            inner = Path(local_file_uri_to_path(address)).relative_to(root)
            for source in (root, *others):
                _copy_missing(source / inner, here / inner)


def _copy_missing(source: Path, target: Path) -> None:
    for folder, inner, names in os.walk(source):
        inner[:] = [name for name in inner if name != "__pycache__" and not name.startswith(PARTIAL)]
        place = target / Path(folder).relative_to(source)
        sweep_drafts(place)
        for name in names:
            if not (name.startswith(PARTIAL) or (place / name).exists()):
                with publishing(place / name) as draft:
                    shutil.copyfile(Path(folder, name), draft)
