"""The system under test, and LoadGen's run over it. As in MLPerf, rows are encoded before the clock starts."""

import json
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.loadgen.settings import LoadSettings
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.rows import Rows
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import Record

try:
    import mlperf_loadgen as loadgen
except ImportError:
    raise InputError("a load test needs LoadGen: pip install mlcommons-loadgen") from None

Scorer = Callable[[Rows], Floats]

_PERCENTILES = {"p50": "50.00", "p90": "90.00", "p95": "95.00", "p99": "99.00", "p99.9": "99.90"}
_SERVER_SECONDS = 0.030  # MLPerf's bound for DLRM
_MOST_OFFLINE_SAMPLES = 20_000_000  # LoadGen keeps several hundred bytes for each


class Measurement(Record):
    is_valid: bool | None  # by LoadGen's rules and `max_latency`; there is no verdict in accuracy mode
    metrics: dict[str, float]


class Harness:
    def __init__(self, score: Scorer, rows: Rows, bounds: NDArray[np.int64], settings: LoadSettings) -> None:
        self._score = score
        self._rows = rows
        self._bounds = bounds
        self._sizes = np.diff(bounds)
        self._settings = settings
        self._waiting: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._fault: Exception | None = None
        self._batch_samples = max(int(settings.max_batchsize / self._sizes.mean()), 1)
        self._rows_scored = self._samples_scored = 0

    def _infer(self, samples: NDArray[np.int64]) -> tuple[Rows, Floats]:
        starts, sizes = self._bounds[samples], self._sizes[samples]
        if len(samples) == 1:
            rows = self._rows[starts[0] : starts[0] + sizes[0]]
        else:
            rows = self._rows[np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())]
        if len(rows) <= (most := self._settings.max_batchsize):
            return rows, self._score(rows)
        return rows, np.concatenate([self._score(rows[start : start + most]) for start in range(0, len(rows), most)])

    def _answer(self, queries: list[Any]) -> None:
        """Each row's response is its scores and its label, in float32."""
        samples = np.array([query.index for query in queries])
        try:
            rows, scores = self._infer(samples)
            answers = np.column_stack([scores, rows.labels]).astype(np.float32)
        except Exception as error:  # LoadGen would wait for ever for an answer
            self._fault, answers = error, np.zeros((self._sizes[samples].sum(), 2), np.float32)
        sizes = self._sizes[samples] * answers.strides[0]
        places = answers.ctypes.data + np.cumsum(sizes) - sizes
        ids = [query.id for query in queries]
        self._rows_scored += len(answers)
        self._samples_scored += len(queries)
        loadgen.QuerySamplesComplete(list(map(loadgen.QuerySampleResponse, ids, places.tolist(), sizes.tolist())))

    def _issue(self, queries: list[Any]) -> None:
        if self._settings.scenario == "SingleStream" or (
            self._settings.scenario == "MultiStream" and self._settings.threads == 1
        ):
            self._answer(queries)
            return
        share = min(self._batch_samples, -(-len(queries) // self._settings.threads))
        for start in range(0, len(queries), share):
            self._waiting.put(queries[start : start + share])

    def _work(self) -> None:
        """Samples that arrived during the last inference share the next."""
        while (queries := self._waiting.get()) is not None:
            while self._settings.scenario == "Server" and len(queries) < self._batch_samples:
                try:
                    queries += self._waiting.get_nowait() or []
                except queue.Empty:
                    break
            self._answer(queries)

    def _samples_per_second(self, at_once: int) -> float:
        """The best of a few tries, which also warm the model up."""
        seconds, random = [], np.random.default_rng(0)
        for _ in range(20):
            samples, started = random.integers(len(self._sizes), size=at_once), time.perf_counter()
            self._infer(samples)
            seconds.append((time.perf_counter() - started) / self._sizes[samples].sum())
        return float(1 / (np.median(seconds) * self._sizes.mean()))

    def _test_settings(self) -> Any:
        settings, test = self._settings, loadgen.TestSettings()
        test.scenario = getattr(loadgen.TestScenario, settings.scenario)
        mode = (
            "AccuracyOnly"
            if settings.accuracy
            else "FindPeakPerformance"
            if settings.find_peak_performance
            else "PerformanceOnly"
        )
        test.mode = getattr(loadgen.TestMode, mode)
        test.min_duration_ms = settings.duration
        test.min_query_count = settings.count_queries or 1
        test.max_query_count = settings.count_queries or 0
        test.multi_stream_samples_per_query = settings.samples_per_query_multistream
        test.server_target_latency_ns = int((settings.max_latency or _SERVER_SECONDS) * 1e9)
        test.qsl_rng_seed, test.sample_index_rng_seed, test.schedule_rng_seed = (
            settings.numpy_rand_seed + offset for offset in range(3)
        )
        # LoadGen sizes its tests from these. One that it finds too short is INVALID, so they err on the quick side.
        alone = self._samples_per_second(1)
        test.single_stream_expected_latency_ns = int(1e9 / alone / 2)
        test.multi_stream_expected_latency_ns = int(1e9 / alone / 2)
        test.server_target_qps = settings.target_qps or alone / 3
        if settings.scenario == "Offline":
            test.offline_expected_qps = settings.target_qps or 1.3 * settings.threads * self._samples_per_second(
                self._batch_samples
            )
            if not settings.accuracy and test.offline_expected_qps * settings.duration / 1000 > _MOST_OFFLINE_SAMPLES:
                raise InputError(
                    "duration: Offline would need over 20 million samples at once; shorten it, or aggregate rows"
                )
        return test

    def run(self, folder: Path) -> Measurement:
        test, logs = self._test_settings(), loadgen.LogSettings()
        logs.log_output.outdir, logs.enable_trace = str(folder), False
        workers = [threading.Thread(target=self._work, daemon=True) for _ in range(self._settings.threads)]
        for worker in workers:
            worker.start()
        system = loadgen.ConstructSUT(self._issue, lambda: None)
        library = loadgen.ConstructQSL(len(self._sizes), len(self._sizes), lambda samples: None, lambda samples: None)
        try:
            loadgen.StartTestWithLogSettings(system, library, test, logs, str(folder / "no-audit.config"))
        finally:
            for _ in workers:
                self._waiting.put(None)
            loadgen.DestroyQSL(library)
            loadgen.DestroySUT(system)
        if self._fault:
            raise self._fault
        return Measurement(is_valid=None, metrics={}) if self._settings.accuracy else self._read_results(folder)

    def _read_results(self, folder: Path) -> Measurement:
        lines = (folder / "mlperf_log_detail.txt").read_text().splitlines()
        entries = (json.loads(line.removeprefix(":::MLLOG")) for line in lines if '"key": "result_' in line)
        results = {entry["key"].removeprefix("result_"): entry["value"] for entry in entries}
        unit = "per_query_latency_ns" if self._settings.scenario == "MultiStream" else "latency_ns"
        metrics = {
            f"latency_{name}_ms": results[f"{rank}_percentile_{unit}"] / 1e6 for name, rank in _PERCENTILES.items()
        }
        if self._settings.scenario == "MultiStream":
            rate = self._settings.samples_per_query_multistream * 1e9 / results["mean_query_latency_ns"]
        else:
            rate = next(
                results[key]
                for key in ("samples_per_second", "completed_samples_per_sec", "qps_with_loadgen_overhead")
                if key in results
            )
        metrics |= {"samples_per_second": rate, "rows_per_second": rate * self._rows_scored / self._samples_scored}
        # LoadGen itself holds only Server to a bound.
        is_in_time = metrics["latency_p99_ms"] <= 1e3 * (self._settings.max_latency or np.inf)
        return Measurement(is_valid=results["validity"] == "VALID" and is_in_time, metrics=metrics)


def logged_answers(folder: Path, outputs: int) -> Floats:
    """Each row's scores and label in order, as LoadGen recorded them in accuracy mode."""
    answers = {
        entry["qsl_idx"]: entry["data"] for entry in json.loads((folder / "mlperf_log_accuracy.json").read_text())
    }
    data = bytes.fromhex("".join(answers[sample] for sample in sorted(answers)))
    return np.frombuffer(data, np.float32).reshape(-1, outputs + 1).astype(np.float64)
