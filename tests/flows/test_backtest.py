import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

import trainshed
from tests.forms import CLEAN, SAME_CELLS
from tests.project import contents, until
from tests.support import planted, saved, selected
from trainshed.data.files import identify
from trainshed.data.ingest import ingest
from trainshed.flows import backtesting
from trainshed.home import Home
from trainshed.runs.backtest.periods import cut, even_starts
from trainshed.runs.backtest.rivals import Constant, chosen_rows, metrics_on
from trainshed.runtime.encoding.features import Features
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import CellError, FileError

pytestmark = pytest.mark.usefixtures("direct")


def test_it_measures_each_next_period_and_leaves_the_live_model_alone(project, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Home.current().mlflow_store)  # as a team's is given
    days = [planted(1500, day=day) for day in range(4)]
    days[1]["y"] = 0
    project.add_day(0, days[0])
    live = project.train()
    for day in (1, 2, 3):
        project.add_day(day, days[day])
    project.add_day(4, planted(1500, day=4).assign(size=["big", *range(1499)]))
    until(lambda: project.events())
    before = project.status(), contents(Home.current().jobs(project.name))

    snapshots = f"train.snapshots=[{{folder: {project.folder / 'snapshots'}, every: 1 epoch}}]"
    result = trainshed.backtest(project.recipe, [snapshots], periods=5)
    assert [period.outcome for period in result.periods[:2]] == ["promoted", "skipped"]
    assert [list(period.set_aside) for period in result.periods] == [[], ["day-01.csv in period 2"], [], []]
    assert "Set aside: day-01.csv in period 2" in str(result)
    *scored, last = result.periods
    assert "day-04.csv in period 5" in last.faults["live"] and "size" in last.faults["frozen"]
    assert last.metrics["live_logloss"] == last.metrics["constant_logloss"]
    for arrived, period in enumerate(scored, 1):
        labels, share = days[arrived].y, pd.concat(days[:arrived]).y.mean()
        constant = log_loss(labels, np.full(1500, share), labels=[0, 1])
        first = log_loss(labels, trainshed.predict(live.model_uri, days[arrived]).probability, labels=[0, 1])
        assert period.metrics["constant_logloss"] == pytest.approx(constant, rel=1e-3)
        assert period.metrics["frozen_logloss"] == pytest.approx(first, rel=0.05)
    losses = [period.metrics["live_logloss"] for period in result.periods]
    assert project.curve(result.run_id, "live_logloss") == list(enumerate(losses, 2))
    assert result.mean["live_logloss"] == pytest.approx(np.mean(losses))
    assert project.artifacts(result.run_id, "plots") == ["plots/backtest.png"]

    assert (project.status(), contents(Home.current().jobs(project.name))) == before
    assert [run.info.run_id for run in project.runs()] == [live.run_id, result.run_id]
    assert project.events() == ["trainshed.model.promoted"]
    assert not project.mlflow.search_registered_models("name = 'backtest'")
    assert not (project.folder / "snapshots").exists() and not (Home.current().backtests / project.name).exists()
    flow_run = project.mlflow.get_run(result.run_id).data.tags["prefect.flow_run_id"]
    reports = project.prefect("/artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [flow_run]}}})
    assert [report["key"] for report in reports] == [f"report-backtest-{project.name}"]


def test_labels_settle_by_the_datas_time_and_an_interrupted_backtest_goes_on(project, monkeypatch):
    project.write_recipe(data={"label_delay": "1 day"})
    days = [planted(1200, day=day, task="regression") for day in range(3)]
    retrain, clocks = backtesting.run_pipeline, []

    def cut_short_after_the_second(*arguments):
        clocks.append(Home.current().now())
        retrain(*arguments)
        if len(clocks) == 2:
            raise OSError("power cut")

    monkeypatch.setattr(backtesting, "run_pipeline", cut_short_after_the_second)
    with pytest.raises(OSError, match="power cut"):
        trainshed.backtest(project.recipe, data=pd.concat(days), periods=3)
    first, second = trainshed.backtest(project.recipe, data=pd.concat(days), periods=3).periods
    ends = [pd.Timestamp(day["at"].max()) for day in days]
    assert clocks == [ends[day].timestamp() for day in (0, 1, 1)]
    assert (first.outcome, first.live_version) == ("failed", None) and "data.label_delay" in first.reason
    assert first.metrics["live_rmse"] == first.metrics["constant_rmse"]
    assert (second.outcome, second.live_version) == ("promoted", 1)
    settled = pd.concat(days).loc[lambda rows: pd.to_datetime(rows["at"]) <= ends[1] - pd.Timedelta(days=1)]
    assert second.metrics["constant_rmse"] == pytest.approx(np.sqrt(np.mean((days[2].y - settled.y.mean()) ** 2)))
    assert second.metrics["live_rmse"] < second.metrics["constant_rmse"] / 2
    assert len(project.runs()) == 1 and not (Home.current().frames / f"{project.name}.parquet").exists()


@pytest.mark.parametrize(
    ("family", "overrides", "message"),
    [
        ("recommender", [], "a recommender has no constant"),
        ("linear", ["data.time=null", "retrain.rebuild_every=7 days"], "rebuild_every: it is replayed by dates"),
        ("linear", ["data.split.valid_from=2024-01-02", "data.split.test_from=2024-01-03"], "fixed cut-off dates"),
    ],
)
def test_what_cannot_be_replayed_is_refused_by_name(project, family, overrides, message):
    project.write_recipe(family)
    project.add_day(0)
    with pytest.raises(trainshed.InputError, match=message):
        trainshed.backtest(project.recipe, overrides)
    assert not (Home.current().backtests / project.name).exists()


@pytest.mark.parametrize(
    ("rows", "count", "sizes"),
    [
        ([1] * 12, 3, [4, 4, 4]),
        ([5, 1, 9], 12, [5, 1, 9]),
        ([90, 2, 3, 2, 3], 3, [90, 5, 5]),
        ([1, 1, 1, 97], 3, [2, 1, 97]),
    ],
)
def test_periods_are_as_equal_as_whole_times_allow(rows, count, sizes):
    times = np.repeat(np.arange(len(rows), dtype=float), rows)
    assert np.bincount(even_starts(times, count).searchsorted(times, "right")).tolist() == sizes


@pytest.mark.parametrize(("count", "sizes"), [(2, [200, 200]), (3, [100, 100, 200]), (4, [100] * 4)])
def test_without_a_time_files_stay_whole_if_there_are_enough(tmp_path, count, sizes):
    for start, end in ((0, 100), (100, 200), (200, 400)):
        saved(tmp_path, CLEAN[start:end], f"{start:03}.csv")
    assert [period.rows for period in cut(selected(tmp_path)[0], count, tmp_path / "periods")[0]] == sizes


@pytest.mark.parametrize("form", ["zip", "jsonl", "semicolons and decimal commas", "excel"])
def test_a_run_finds_each_period_parsed_as_its_whole_file_was(tmp_path, form):
    (folder := tmp_path / "data").mkdir()
    SAME_CELLS.get(form, lambda folder: CLEAN.to_excel(folder / "data.xlsx", index=False))(folder)
    selection, settings = selected(tmp_path, train=str(folder), time="at", format="excel" if form == "excel" else None)
    home, parts = Home(tmp_path / "home"), []
    for period in cut(selection, 3, tmp_path / "periods")[0]:
        (excerpt,) = period.excerpts
        excerpt.put_in_cache(home)
        file = identify(tmp_path / excerpt.path, "train", home.cache("digests"))
        parts += ingest(file, settings.reading, home.cache("ingested")).parts()
    found, whole = (pa.concat_tables(part.table() for part in group) for group in (parts, selection.parts()))
    assert found.to_pylist() == whole.to_pylist() and found.schema.equals(whole.schema, check_metadata=True)
    with pytest.raises(FileError, match=r"row \d+: a fault"), parts[-1].blamed():
        raise CellError(0, "a fault")


def test_the_constant_follows_the_weights_and_the_objective(tmp_path):
    saved(tmp_path, pd.DataFrame({"y": [1, 2, 3, 100, None], "w": [1, 1, 5, 1, 9], "x": range(5)}))
    pieces = list(chosen_rows(selected(tmp_path)[0].sources))
    median = Constant(Features(target=Target(column="y", task="regression", loss="absolute"), weight="w"), pieces)
    assert metrics_on(median, pieces)["mae"] == pytest.approx((2 + 1 + 97) / 8)
