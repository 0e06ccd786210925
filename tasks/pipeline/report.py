"""Leave a readable account of the run in Prefect and MLflow, and close it."""

import json
import logging
import math
import tempfile
from pathlib import Path

import numpy as np
import yaml

from trainshed.data.prepare.profile import NOTABLE_DRIFT
from trainshed.evaluation.gate import Judgement, Verdict
from trainshed.evaluation.metrics import describe
from trainshed.evaluation.plots import plot_drift, plot_importance, plot_test, plot_weights
from trainshed.exported import ExportedModel
from trainshed.result import Result
from trainshed.runs.exporting import Trained
from trainshed.runs.job import Job
from trainshed.runs.outcomes import note_attempt, raise_alerts
from trainshed.runs.reports.data_facts import data_facts, facts_section
from trainshed.runs.reports.markdown import escape, table
from trainshed.runs.reports.prefect_links import flow_run_url
from trainshed.runs.reports.run_record import finish
from trainshed.runs.stage import stage
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.target import Target
from trainshed.runtime.errors import listing
from trainshed.tracking.journal import Journal
from trainshed.tracking.registry.versions import read_registered
from trainshed.tracking.runs import Run, log_files
from trainshed.training.checkpoints import Position

log = logging.getLogger(__name__)

_MOST_PLOTTED_ROWS = 200_000
_STRONGEST = 20


@stage
def report(job: Job, run: Run, trained: Trained, judgement: Judgement, result: Result) -> None:
    verdict, position = judgement.verdict, trained.position
    journal = Journal(run, job.folder)
    metrics = {f"test_{name}": value for name, value in judgement.test_metrics.items()}
    # MLflow's summary shows a metric's last value, which early stopping has passed over.
    metrics |= {f"best_valid_{name}": value for name, value in position.best_metrics.items()}
    metrics |= {f"popularity_test_{name}": value for name, value in judgement.popularity.items()}
    for rival, comparison in (("constant", verdict.constant), ("champion", verdict.champion)):
        if comparison and (rival == "champion" or verdict.metric not in judgement.popularity):
            metrics[f"{rival}_test_{verdict.metric}"] = comparison.theirs
    if verdict.latency_ms is not None:
        metrics["latency_ms"] = verdict.latency_ms
    journal.record(metrics, position.best_updates or 0)
    journal.deliver()

    model, test = ExportedModel(job.model_folder), trained.fit.data.rows("test")
    target, strongest = model.features.target, model.family.strongest_weights(model.data, _STRONGEST)
    importance = model.column_explainer.importance(test) if model.column_explainer else {}
    unit = "log-odds" if target.classes else "the label's unit"
    sections = [_headline(job, run, result, trained.refit), _gate(verdict), _metrics(position, judgement)]
    if target.task == "binary":
        sections.append(_decision(target, job.judged.test_scores(), test.labels, position.best_metrics))
    summary = "\n\n".join([*sections, *_tables(model.family.report_tables(model.data))])
    details = {
        "Importance": [["Column", f"Mean change when shuffled, in {unit}"], *_listed(importance, "")],
        "Strongest weights": [["Feature", "Weight"], *_listed(strongest, "+")],
        "Sample translations": [["Source", "Translation", "Reference"], *_samples(judgement)],
    }
    text = "\n\n".join([summary, *_tables(details), _data(job)]) + "\n"
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        _write_files(job, target, Path(scratch), text)
        if strongest:
            plot_weights(Path(scratch) / "plots", strongest)
        if importance:
            plot_importance(Path(scratch) / "plots", importance, unit)
            (Path(scratch) / "importance.json").write_text(json.dumps(importance, indent=1))
        log_files(run, Path(scratch))
    if job.files_folder.exists():
        log_files(run, job.files_folder)
    registered = read_registered(job.recipe.name)
    note_attempt(job.listing, registered, result, job.selection.newest_date, job.selection.next_label_at)
    best = job.checkpoints.best(position).name
    finish(
        run, job.recipe.name, text, {"outcome": result.outcome, "best_checkpoint": best, "mlflow.note.content": summary}
    )
    raise_alerts(job.listing, registered)


def _write_files(job: Job, target: Target, folder: Path, text: str) -> None:
    test = job.data.rows("test")
    shown = slice(None, None, -(-len(test) // _MOST_PLOTTED_ROWS))
    if target.column:
        plot_test(
            folder / "plots",
            target,
            job.judged.test_scores()[shown],
            test.labels[shown],
            test.weights[shown].astype(np.float64),
        )
    if job.inputs.drift:
        plot_drift(folder / "plots", {name: change.drift for name, change in job.inputs.drift.items()}, NOTABLE_DRIFT)
    files = [
        source.model_dump(include={"path", "split", "digest"})
        for source in job.selection.sources + job.selection.tables
    ]
    recipe = job.recipe.model_dump(mode="json", exclude_none=True)
    (folder / "data-files.json").write_text(json.dumps(files, indent=1))
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    (folder / "report.md").write_text(text, encoding="utf-8")


def _headline(job: Job, run: Run, result: Result, refit: str) -> str:
    story = ". ".join(filter(None, [result.reason[0].upper() + result.reason[1:], f"Trained {job.start}", refit]))
    return (
        f"## Version {result.version}: {result.outcome}\n\n"
        f"{escape(story)}.\n\n"
        f"[MLflow run]({run.url}) · [Prefect run]({flow_run_url()}) · `{result.model_uri}`"
    )


def _figure(value: float, sign: str = "") -> str:
    return "undefined" if math.isnan(value) else f"{value:{sign}.4f}"


def _gate(verdict: Verdict) -> str:
    rivals = {verdict.baseline.capitalize(): verdict.constant, "The champion": verdict.champion}
    rivals["Earlier versions, on the rows that judged them"] = verdict.anchor
    rivals |= {f"The champion where {name}": comparison for name, comparison in verdict.slices.items()}
    rows = [
        [name, _figure(comparison.ours), _figure(comparison.theirs), _figure(comparison.gain, "+")]
        for name, comparison in rivals.items()
        if comparison
    ]
    return f"### Gate: {verdict.metric} on {verdict.rows:,} test {verdict.units}\n\n" + table(
        ["Against", "Ours", "Theirs", "Gain"], rows
    )


def _metrics(position: Position, judgement: Judgement) -> str:
    rows = [
        [name, _figure(position.best_metrics.get(name, math.nan)), _figure(value)]
        for name, value in judgement.test_metrics.items()
    ]
    moment = f" at update {position.best_updates:,} of {position.updates:,}" * (position.updates > 1)
    return f"### Metrics{moment}\n\n" + table(["Metric", "Validation", "Test"], rows)


def _decision(target: Target, scores: Floats, labels: Floats, valid: dict[str, float]) -> str:
    flags, rule = target.decisions(scores), target.decision
    text = f"Rows are flagged as {target.classes[1]} from a probability of {target.threshold:.4g}"
    if rule is None:
        text += "; the recipe's decision section can choose another"
    elif not rule.threshold and math.isnan(valid["recall"]):
        text += f", since no held-out row is positive, and so none could be chosen for {rule}"
    elif not rule.threshold:
        text += f", which was chosen on held-out rows for {rule}"
        if rule.precision and valid["precision"] < rule.precision:
            text += f". No threshold reached that: the best gave {valid['precision']:.2f}"
    text += (
        f". Of the {len(labels):,} test rows, {flags.sum():,.0f} are flagged, {flags @ labels:,.0f} of them rightly, "
        f"and {(1 - flags) @ labels:,.0f} are missed."
    )
    if rule:
        log.info("%s", text)
    return f"### Decision\n\n{escape(text)}"


def _tables(tables: dict[str, list[list[str]]]) -> list[str]:
    return [f"### {title}\n\n{table(header, rows)}" for title, (header, *rows) in tables.items() if rows]


def _listed(figures: dict[str, float], sign: str) -> list[list[str]]:
    return [[name[:100], f"{figure:{sign}.4g}"] for name, figure in figures.items()][:_STRONGEST]


def _samples(judgement: Judgement) -> list[list[str]]:
    return [[text[:300] for text in sample] for sample in judgement.samples]


def _data(job: Job) -> str:
    inputs = job.inputs
    drifted = {name: change.drift for name, change in inputs.drift.items() if change.drift > NOTABLE_DRIFT}
    return facts_section(
        {
            "Files": f"{len(job.selection.sources):,}, with {job.selection.new_rows:,} new rows",
            "Why it continued": job.why_continued,
            **data_facts(job.data, inputs),
            "Set aside": listing(f"{Path(note.path).name} ({note.reason})" for note in inputs.set_aside.values()),
            "Still being written": listing(Path(path).name for path in inputs.listing.unsettled),
            "The champion on the new rows": describe(inputs.champion_on_new_rows),
            "Drifted (stability index)": listing(f"{name} ({drift:.2f})" for name, drift in drifted.items()),
        }
    )
