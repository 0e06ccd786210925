"""Every target in one table. A benchmark notes its figures, which stay until it runs again."""

import operator
from typing import NamedTuple

from benchmarks.clicks import FOLDER

_NOTES = FOLDER / "targets"
_RELATIONS = {"≥": operator.ge, "≤": operator.le}


class Target(NamedTuple):
    what: str
    relation: str
    goal: float
    form: str = "{:.2f}x"


# By the benchmark, and the figure's name in it.
TARGETS = {
    "overhead.help": Target("`--help` or a recipe error, the slower", "≤", 0.5, "{:.2f} s"),
    "overhead.demo": Target("the demo, with empty stores", "≤", 60, "{:.0f} s"),
    "overhead.demo_auc": Target("its test AUC", "≥", 0.68, "{:.3f}"),
    "overhead.train": Target("time of a 1,000-row `train` over a hand-written script's", "≤", 1.5),
    "overhead.retrain": Target("time of an unchanged `retrain` over an empty flow's", "≤", 2),
    "retrain.ratio": Target("`retrain` with one new file in 31, against a cold `train`", "≥", 10),
    "replay.logloss": Target("the champion's logloss over a year of retraining", "≤", 0.535, "{:.3f}"),
    "gate.worse": Target("promotions of a worse model, in 100", "≤", 1, "{:.0f}"),
    "gate.better": Target("promotions of a better model, in 100", "≥", 90, "{:.0f}"),
    "steps.torchrec_1": Target("DLRM steps against TorchRec's at batch 128, one thread", "≥", 1.7),
    "steps.torchrec_2": Target("the same on two threads", "≥", 1.7),
    "steps.floor": Target("share of the matrix products' rate at batch 2,048, the lower", "≥", 0.8, "{:.0%}"),
    "file_to_model.ratio": Target("raw file to model, against TorchRec", "≥", 3),
    "preparation.ratio": Target("parsing and encoding, against pandas", "≥", 5),
    "preparation.memory": Target("its memory on 20M rows", "≤", 2_000, "{:,.0f} MB"),
    "tables.gap": Target("the worst of 13 real tables, against boosting", "≤", 0.02, "{:+.1%}"),
    "inference.batch": Target("batch scoring, against pandas and PyTorch", "≥", 2),
    "inference.row": Target("one raw row in process", "≤", 1, "{:.2f} ms"),
    "linear.text_criteo": Target("Criteo text to a linear model, against Vowpal Wabbit", "≥", 4),
    "linear.text_vw": Target("the same from its own text", "≥", 4),
    "linear.command_criteo": Target("the whole command on 20M rows of Criteo text", "≥", 2),
    "linear.command_vw": Target("the same from its own text", "≥", 2),
    "linear.pass_criteo": Target("later passes, against its cached ones", "≥", 10),
    "linear.pass_vw": Target("the same from its own text", "≥", 10),
    "linear.shards": Target("logloss of eight shards against one", "≤", 0.005, "{:+.2%}"),
    "recommender.ndcg": Target("NDCG@10 on MovieLens", "≥", 0.45, "{:.3f}"),
    "recommender.rmse": Target("its RMSE", "≤", 0.92, "{:.3f}"),
    "recommender.memory": Target("memory on 10M events", "≤", 4_000, "{:,.0f} MB"),
    "recommender.top": Target("a top ten there, p99", "≤", 10, "{:.1f} ms"),
    "towers.128": Target("PaddleRec's recall model against the better peer, batch 128", "≥", 2),
    "towers.2048": Target("the same at batch 2,048", "≥", 4),
    "towers.memory": Target("its memory, parsing included", "≤", 650, "{:,.0f} MB"),
    "translation.bleu": Target("the tiny recipe's BLEU", "≥", 33, "{:.1f}"),
    "translation.seconds": Target("its time", "≤", 1_200, "{:,.0f} s"),
    "translation.steps_auto": Target("transformer steps against Marian's, two threads", "≥", 1.8),
    "translation.steps_fp32": Target("the same in float32", "≥", 1.8),
    "translation.to_bleu": Target("reaching BLEU 25, against Marian", "≥", 2),
    "translation.decoding_1000": Target("translating 1,000 lines, against Marian", "≥", 2),
    "translation.decoding_10000": Target("the same for 10,000", "≥", 2),
    "tuning.pruning": Target("reaching the same score with pruning, against without", "≥", 2),
    "tuning.memory": Target("memory to score 10M rows", "≤", 1_000, "{:,.0f} MB"),
    "workers.tiny": Target("two single-thread workers against one: the tiny transformer, batches of 1,000", "≥", 1.6),
    "workers.larger": Target("3 + 3 layers, batches of 2,000", "≥", 1.6),
    "workers.larger_batch": Target("the same with batches of 8,000", "≥", 1.6),
    "workers.larger_fp32": Target("batches of 2,000 in float32", "≥", 1.6),
    "gpu.dlrm": Target("DLRM on a GPU, against eager PyTorch", "≥", 3),
    "gpu.recommender": Target("the recommender on a GPU, against eager PyTorch", "≥", 3),
    "gpu.teacher": Target("the teacher's share of a GPU's bf16 matrix rate", "≥", 0.4, "{:.0%}"),
    "soak.faults": Target("faults in 50 retrains under `kill -9`", "≤", 0, "{:.0f}"),
}


def note(name: str, figure: float) -> None:
    """A figure that has no target is passed over."""
    if name in TARGETS:
        _NOTES.mkdir(parents=True, exist_ok=True)
        (_NOTES / name).write_text(str(float(figure)))


def table() -> str:
    rows = ["| Benchmark | Figure | Target | Measured | |", "|---|---|---|---|---|"]
    for name, (what, relation, goal, form) in TARGETS.items():
        found, verdict = "", "not measured"
        if (file := _NOTES / name).exists():
            figure = float(file.read_text())
            found, verdict = form.format(figure), "met" if _RELATIONS[relation](figure, goal) else "**missed**"
        wanted = f"{goal:g}x" if form.endswith("x") else form.format(goal)
        rows.append(f"| `{name.partition('.')[0]}` | {what} | {relation} {wanted} | {found} | {verdict} |")
    return "\n".join(rows)
