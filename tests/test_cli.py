import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import trainshed
from tests.project import COMMAND
from tests.support import planted, saved
from trainshed.cli.arguments import main
from trainshed.recipe.loading import load_recipe


@pytest.mark.slow
def test_from_a_file_to_predictions_with_nothing_configured(tmp_path):
    def run(*arguments):
        done = subprocess.run(
            [*COMMAND, *arguments],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"HOME": str(tmp_path)},
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    saved(tmp_path, planted().assign(row=range(3000)), "Shop Sales.csv")
    assert "shop-sales.yaml" in run("init", "Shop Sales.csv", "--label", "y")
    result = json.loads(run("train", "shop-sales.yaml", "--json", "train.epochs=2"))
    assert result.items() >= {"outcome": "promoted", "version": 1, "model_uri": "models:/shop-sales/1"}.items()
    lines = run("predict", "shop-sales", "Shop Sales.csv").splitlines()
    assert (lines[0], len(lines)) == ("prediction,probability", 3001)
    assert "version 1 is live" in run("status")
    assert (tmp_path / ".trainshed/mlflow.db").exists()
    assert not (tmp_path / "mlflow.db").exists()


def test_init_writes_a_recipe_that_says_what_was_inferred(tmp_path, caplog):
    frame = planted().assign(
        row=range(3000), **{"no": lambda rows: rows.y * 9 + rows["size"], "a: #b": lambda rows: rows.shop}
    )
    saved(tmp_path, frame, "in/rows.csv")
    path = trainshed.init(
        tmp_path / "in/*.csv", "y", ["data.time=at", "train.epochs=3"], output=tmp_path / "recipes/r.yaml"
    )
    recipe = load_recipe(path)
    assert (recipe.name, recipe.data.train, recipe.train.epochs) == ("in", [str(tmp_path / "in/*.csv")], 3)
    assert (recipe.data.categorical, recipe.data.numeric, recipe.data.ignore) == (
        ["a: #b", "shop"],
        ["size", "visits"],
        ["row", "no"],
    )
    assert "no gives away the label" in path.read_text() and "so the recipe ignores it" in caplog.text
    with pytest.raises(trainshed.InputError, match="exists"):
        trainshed.init(tmp_path / "in/*.csv", "y", output=path)


@pytest.mark.parametrize("arguments", [["--help"], ["train", "missing.yaml"]])
def test_help_and_a_recipe_error_load_no_heavy_library(tmp_path, arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trainshed.cli.arguments" in loaded
    assert not loaded & {"numpy", "pandas", "pyarrow", "torch", "prefect", "mlflow"}
    assert not list(tmp_path.iterdir())


def test_a_bad_file_gets_one_message_and_status_2(project):
    project.add_day(0, planted().assign(y=[0, "z", *[0, 1] * 1499]))
    done = project.command("train", project.recipe, "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.splitlines()[-1].startswith(
        f"trainshed: {project.folder}/data/day-00.csv, line 3: column 'y' holds 'z'"
    )
    assert "Traceback" not in done.stderr and done.stderr.count("line 3") == 1
    assert not project.runs()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "recipe.yaml"], "no file matches"),
        (["predict", "nothing", "recipe.yaml"], "no model named 'nothing'"),
        (["predict", "models:/nothing/4", "recipe.yaml"], "no model at models:/nothing/4"),
        (["predict", "./folder", "recipe.yaml"], "not a model"),
        (["status", "nothing"], "no model named"),
        (["up", "--host", "0.0.0.0"], "set TRAINSHED_LOGIN"),
    ],
)
def test_other_bad_input_gets_status_2(project, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(project.folder)
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_predict_reads_and_writes_every_format_and_leaves_no_partial_output(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    project.add_day(0)
    project.train()
    rows = planted(40, day=3).drop(columns="y")
    expected = trainshed.predict(project.name, rows)
    rows[rows.columns[::-1]].to_json("in.jsonl", orient="records", lines=True)
    rows.to_csv("in.csv", sep=";", decimal=",", encoding="utf-16")
    rows.to_parquet("in.parquet")
    for arguments, output, read in [
        (["in.jsonl"], "out.csv.gz", pd.read_csv),
        (["in.csv", "data.encoding=utf-16"], "out.parquet", pd.read_parquet),
        (["in.parquet"], "out.jsonl", lambda path: pd.read_json(path, lines=True)),
    ]:
        assert main(["predict", project.name, *arguments, "-o", output]) == 0
        np.testing.assert_allclose(read(output), expected, atol=1e-9)
    for broken, message in [
        (rows.assign(size=["big", *range(39)]), "bad.csv, line 2"),
        (rows.drop(columns="shop"), "no column 'shop'"),
    ]:
        assert main(["predict", project.name, str(saved(project.folder, broken, "bad.csv")), "-o", "never.csv"]) == 2
        assert message in capsys.readouterr().err
    assert not list(project.folder.glob("*never.csv"))
