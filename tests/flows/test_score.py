import pandas as pd
import pytest

import trainshed
from tests.project import until
from tests.support import planted, saved
from trainshed.cli.arguments import main

pytestmark = pytest.mark.usefixtures("direct")


@pytest.fixture
def scoring(project):
    project.write_recipe(predict={"input": "new/*", "output": "out/{date}.parquet", "keep": ["Code", "shop"]})
    project.add_day(0)
    project.train()
    return project


def test_columns_pass_through_as_written_beside_the_models_version(scoring):
    rows = planted(60, day=4).assign(code=[f"{number:03}" for number in range(60)])
    saved(scoring.folder, rows[:40], "new/a.csv")
    saved(scoring.folder, rows[40:].assign(shop=None).to_json(orient="records", lines=True), "new/b.jsonl")
    result = trainshed.score(scoring.recipe)
    found = pd.read_parquet(result.output)
    assert found.columns.tolist() == ["Code", "shop", "prediction", "probability", "model"]
    assert found.Code.tolist() == rows.code.tolist() and set(found.model) == {f"models:/{scoring.name}/1"}
    assert found.probability[:40].tolist() == pytest.approx(
        trainshed.predict(scoring.name, rows[:40]).probability.tolist()
    )
    run = scoring.mlflow.get_run(result.run_id)
    assert (run.info.status, run.data.params["version"], run.data.metrics["rows"]) == ("FINISHED", "1", 60)
    assert run.data.metrics["mean_probability"] == pytest.approx(found.probability.mean())

    out = scoring.folder / "kept.csv"
    assert main(["predict", scoring.name, str(scoring.folder / "new/a.csv"), "--keep", "code", "-o", str(out)]) == 0
    assert out.read_text().startswith('code,prediction,probability\n"000",')

    before = pd.read_parquet(result.output)
    saved(scoring.folder, rows.assign(size="big"), "new/c.csv")
    with pytest.raises(trainshed.InputError, match=r"c\.csv, line 2"):
        trainshed.score(scoring.recipe)
    assert pd.read_parquet(result.output).equals(before) and len(list(scoring.folder.glob("out/*"))) == 1
    assert scoring.runs()[-1].info.status == "FAILED"


@pytest.mark.slow
def test_a_kill_leaves_nothing_under_the_final_name(scoring):
    rows = planted(100_000).assign(code="x").to_csv(index=False)
    for number in range(30):
        saved(scoring.folder, rows, f"new/{number}.csv")
    with scoring.started("score", scoring.recipe) as process:
        (draft,) = until(
            lambda: [file for file in scoring.folder.glob("out/*") if file.stat().st_size], is_fleeting=True
        )
        process.kill()
    assert list(scoring.folder.glob("out/*")) == [draft] and draft.name.startswith(".partial")
    result = trainshed.score(scoring.recipe, ["predict.input=new/0.csv"])
    assert [str(file) for file in scoring.folder.glob("out/*")] == [result.output]
