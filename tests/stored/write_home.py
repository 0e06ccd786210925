"""`python tests/stored/write_home.py NAME` adds a small project with its home, as the Trainshed on the path writes it.

MLflow's database is kept as its rows, so that it loads into the tables of whichever MLflow is installed.
"""

import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import trainshed
from tests.project import Project
from tests.support import planted, saved

HOMES = Path(__file__).resolve().with_name("homes")
PLACE = "/sample/shop"  # where the project is said to have been
ROWS = 1_000


def write_project(folder):
    project = Project(folder)
    project.name = "shop"
    project.write_recipe(retrain={"min_new_rows": 100}, gate={"margin": 0.5})
    saved(folder, planted(5, day=9), "asked.csv")
    for day in range(2):
        project.add_day(day, rows=planted(ROWS, day=day))
        if day:
            saved(folder, planted(5, day=day).drop(columns="size"), "data/broken.csv")
        version = project.retrain().version
        answers = trainshed.predict("shop", folder / "asked.csv")
        answers.to_json(folder / f"answers-{version}.json", double_precision=12)


def rows_of(store):
    with closing(sqlite3.connect(store)) as database:
        database.row_factory = sqlite3.Row
        database.execute("DELETE FROM experiments WHERE experiment_id = 0")
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        found = {table: list(map(dict, database.execute(f"SELECT * FROM {table}"))) for table in tables}
    return {table: rows for table, rows in found.items() if rows and table not in ("alembic_version", "workspaces")}


def _anonymous(entry):
    is_spare = entry.name.endswith(("__pycache__", ".png"))
    return None if is_spare else entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(folder := Path(scratch).resolve())
        write_project(folder)
        home = folder / ".trainshed"
        (home / "mlflow.json").write_text(json.dumps(rows_of(home / "mlflow.db")))
        for spare in [*home.glob("mlflow.db*"), *map(home.joinpath, ("cache", "locks", "logs", "prefect", "tickets"))]:
            shutil.rmtree(spare) if spare.is_dir() else spare.unlink()
        for file in filter(Path.is_file, folder.rglob("*")):
            if file.suffix in (".json", ".md", ".yaml"):
                file.write_text(file.read_text().replace(str(folder), PLACE))
        HOMES.mkdir(exist_ok=True)
        with tarfile.open(HOMES / f"{sys.argv[1]}.tar.xz", "x:xz") as archive:
            archive.add(folder, ".", filter=_anonymous)
