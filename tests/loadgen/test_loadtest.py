import gzip

import numpy as np
import pytest

import trainshed
from tests.support import saved
from trainshed.loadgen.samples import sample_bounds, trace
from trainshed.loadgen.settings import load_settings

pytestmark = pytest.mark.usefixtures("direct")


def test_the_harnesss_trace_is_reproduced_exactly(outside_data):
    given = {
        "samples-to-aggregate-quantile-file": str(outside_data / "criteo/dist_quantile.txt.gz"),
        "count-samples": 100,
    }
    expected = gzip.decompress((outside_data / "criteo/trace_seed123.txt.gz").read_bytes()).decode()
    assert trace(sample_bounds(1_000_000, load_settings(given))) == expected


def test_samples_cover_the_rows_and_count_caps_samples():
    assert sample_bounds(10, load_settings({"samples_to_aggregate_fix": 4})).tolist() == [0, 4, 8, 10]
    assert sample_bounds(10, load_settings({"samples_to_aggregate_fix": 4, "count_samples": 2})).tolist() == [0, 4, 8]
    sizes = np.diff(sample_bounds(1000, load_settings({"samples_to_aggregate_min": 2, "samples_to_aggregate_max": 4})))
    assert (set(sizes[:-1]), sizes.sum()) == ({2, 3, 4}, 1000)


def test_the_command_line_beats_the_profile_which_beats_the_defaults():
    settings = load_settings({"profile": "dlrm-kaggle-onnxruntime", "duration": "50"})
    assert (settings.duration, settings.max_batchsize, settings.backend, settings.threads) == (
        50,
        128,
        "onnxruntime",
        1,
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"samples_to_aggregate_min": 2}, "together"),
        ({"profile": "dlrm-kagle-pytorch"}, "did you mean 'dlrm-kaggle-pytorch'"),
        ({"scenario": "Sever"}, "scenario: .*'Server'"),
        ({"scenario": "Server", "find_peak_performance": True, "count_queries": 9}, "would never end"),
        ({"target_qps": 5}, "for the Server and Offline"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(given, message):
    with pytest.raises(trainshed.InputError, match=message):
        load_settings(given)


def test_a_broken_quantile_file_is_named(tmp_path):
    with pytest.raises(trainshed.InputError, match=r"q\.txt: a quantile file holds"):
        sample_bounds(9, load_settings({"samples_to_aggregate_quantile_file": str(saved(tmp_path, "1, x", "q.txt"))}))


@pytest.mark.slow
def test_every_scenario_runs_on_loadgen_and_is_logged(project):
    """Whether LoadGen calls a run VALID depends on the machine's load, so that is for the benchmark."""
    project.write_recipe("dlrm", train={"epochs": 1})
    project.add_day(0)
    trained = project.train()
    for scenario, backend in [
        ("SingleStream", "pytorch-native"),
        ("MultiStream", "onnxruntime"),
        ("Server", "onnxruntime"),
    ]:
        result = trainshed.loadtest(project.name, scenario=scenario, backend=backend, duration=200, count_queries=300)
        assert 0 < result.metrics["latency_p50_ms"] <= result.metrics["latency_p99_ms"]
    flags = [
        "--scenario",
        "Offline",
        "--duration",
        200,
        "--threads",
        2,
        "--samples-to-aggregate-fix",
        100,
        "--count",
        2,
    ]
    result = project.outcome_of("loadtest", project.name, *flags, "--samples-to-aggregate-trace-file", "trace.txt")
    assert (project.folder / "trace.txt").read_text() == "0, 100, 100\n100, 200, 100\n"
    assert result["metrics"]["rows_per_second"] == pytest.approx(100 * result["metrics"]["samples_per_second"])
    assert project.mlflow.get_run(result["run_id"]).data.metrics == result["metrics"]
    assert {"latency.png", "mlperf_log_summary.txt"} <= set(project.artifacts(result["run_id"]))
    for scenario in ("Offline", "MultiStream"):
        accuracy = trainshed.loadtest(
            project.name, scenario=scenario, accuracy=True, samples_to_aggregate_fix=7, max_batchsize=5
        )
        assert accuracy.metrics["test_auc"] == pytest.approx(trained.metrics["test_auc"], abs=1e-4)


@pytest.mark.slow
def test_the_search_for_the_peak_goes_beyond_its_first_rate(project):
    project.add_day(0)
    project.train()
    flags = ["--scenario", "Server", "--target-qps", 1500, "--max-latency", 0.2, "--duration", 400]
    result = project.outcome_of("loadtest", project.name, *flags, "--find-peak-performance")
    assert result["metrics"]["samples_per_second"] > 2000


def test_the_gate_enforces_a_latency_bound(project):
    project.add_day(0)
    assert project.train("gate.latency.max_ms=0.0001").reason.startswith("too slow")
    result = project.train("gate.latency={max_ms: 60000, rows: 3}")
    assert result.outcome == "promoted" and project.mlflow.get_run(result.run_id).data.metrics["latency_ms"] > 0
