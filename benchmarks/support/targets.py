"""Every target in one table. A benchmark notes its figures, which stay until it runs again.

A ratio to other software is against the fastest peer, like for like, and its goal is `_TWICE`.
"""

import operator
from typing import NamedTuple

from benchmarks.support.clicks import FOLDER

_NOTES = FOLDER / "targets"
_RELATIONS = {"≥": operator.ge, "≤": operator.le}
_TWICE = 2


class Target(NamedTuple):
    what: str
    relation: str
    goal: float
    form: str = "{:.2f}x"


# By the benchmark, and the figure's name in it. † marks generated data.
TARGETS = {
    "overhead.help": Target("`--help` or a recipe error, the slower", "≤", 0.5, "{:.2f} s"),
    "overhead.demo": Target("the demo, with empty stores", "≤", 60, "{:.0f} s"),
    "overhead.demo_auc": Target("its test AUC", "≥", 0.695, "{:.4f}"),
    "overhead.train": Target("time of a 1,000-row `train` over that of a script that we wrote †", "≤", 1.5),
    "overhead.retrain": Target("time of an unchanged `retrain` over an empty flow's †", "≤", 2),
    "retrain.ratio": Target("`retrain` with one new file in 31, against our own cold `train` †", "≥", 10),
    "replay.logloss": Target("the champion's logloss over a year of retraining", "≤", 0.515, "{:.3f}"),
    "streams.seen_loss": Target("loss over a refit script's on four real streams, geometric mean", "≤", 0.96, "{:.3f}"),
    "streams.seen_worst": Target("the same on the worst of them", "≤", 1.03, "{:.3f}"),
    "streams.seen_bad_periods": Target("periods further behind a constant than the script's worst", "≤", 0, "{:.0f}"),
    "streams.seen_set_aside": Target("files set aside", "≤", 0, "{:.0f}"),
    "streams.dlrm_loss": Target("the mean with `family: dlrm`", "≤", 1.08, "{:.3f}"),
    "streams.unseen_loss": Target("the mean on three that no setting was tuned on", "≤", 0.96, "{:.3f}"),
    "streams.unseen_worst": Target("the worst of those", "≤", 1.03, "{:.3f}"),
    "streams.unseen_bad_periods": Target("their periods further behind than the script's worst", "≤", 0, "{:.0f}"),
    "streams.unseen_set_aside": Target("their files set aside", "≤", 0, "{:.0f}"),
    "arrivals.sound": Target("sound arrivals of five real streams that are set aside", "≤", 0, "{:.0f}"),
    "arrivals.loss": Target("rise of the live model's loss while broken files come", "≤", 0.01, "{:.1%}"),
    "steady.rebuilt": Target("how far the live model is behind a rebuild, over 100 arrivals †", "≤", 0.01, "{:+.2%}"),
    "steady.continued": Target("the same where each retrain is a warm start †", "≤", 0.01, "{:+.2%}"),
    "gate.worse": Target("promotions of a worse model in 100, on 20,000 test rows †", "≤", 1, "{:.0f}"),
    "gate.better": Target("the same for a better model †", "≥", 90, "{:.0f}"),
    "steps.torchrec_128_1": Target("DLRM steps against TorchRec's at batch 128, one thread †", "≥", _TWICE),
    "steps.torchrec_128_2": Target("the same on two threads †", "≥", _TWICE),
    "steps.torchrec_2048_1": Target("at batch 2,048, one thread †", "≥", _TWICE),
    "steps.torchrec_2048_2": Target("the same on two threads †", "≥", _TWICE),
    "steps.floor": Target("share of the matrix products' rate at batch 2,048, the lower †", "≥", 0.8, "{:.0%}"),
    "file_to_model.ratio": Target("raw file to model, against TorchRec with the same layer sizes †", "≥", _TWICE),
    "preparation.ratio": Target("parsing and encoding, against pandas' pyarrow engine †", "≥", _TWICE),
    "preparation.memory": Target("its memory on 20M rows, without mapped files †", "≤", 2_000, "{:,.0f} MB"),
    "tables.seen_loss": Target("loss over AutoGluon's on seven real tables, geometric mean", "≤", 0.99, "{:.4f}"),
    "tables.seen_worst": Target("the same on the worst of them", "≤", 1.04, "{:.3f}"),
    "tables.seen_speed": Target("their whole commands, against AutoGluon's", "≥", _TWICE),
    "tables.unseen_loss": Target("the mean on five that no setting was tuned on", "≤", 0.99, "{:.3f}"),
    "tables.unseen_worst": Target("the worst of those", "≤", 1.04, "{:.3f}"),
    "tables.unseen_speed": Target("their whole commands", "≥", _TWICE),
    "tables.reviews": Target("logloss on `reviews`", "≤", 0.19, "{:.3f}"),
    "answers.coverage": Target("how far an 80% interval's coverage is off, at worst", "≤", 0.03, "{:.1%}"),
    "answers.precision": Target("standard errors that a target precision is missed by, at worst", "≤", 2, "{:.1f}"),
    "answers.text": Target("logloss with text and other columns, over the better part's alone", "≤", 1, "{:.2f}"),
    "answers.row": Target("one row's time through `auto` over that through `dlrm`, at worst", "≤", 3),
    "auto_clicks.gap": Target("AUC that `auto` is behind `dlrm` on 2M clicks †", "≤", 0.002, "{:.4f}"),
    "auto_clicks.time": Target("its time over that of `dlrm` †", "≤", 1.5),
    "auto_clicks.memory": Target("its memory on 20M, without mapped files †", "≤", 4_000, "{:,.0f} MB"),
    "inference.batch": Target("batch scoring, against our script of pandas' pyarrow engine and PyTorch †", "≥", _TWICE),
    "inference.row": Target("one raw row in process, median †", "≤", 1, "{:.2f} ms"),
    "linear.text_criteo": Target("Criteo text to a linear model, against Vowpal Wabbit †", "≥", _TWICE),
    "linear.text_vw": Target("the same from Vowpal Wabbit's text †", "≥", _TWICE),
    "linear.command_criteo": Target("the whole command on 20M rows of Criteo text †", "≥", _TWICE),
    "linear.command_vw": Target("the same from Vowpal Wabbit's text †", "≥", _TWICE),
    "linear.pass_criteo": Target("later passes, against the faster of Vowpal Wabbit and scikit-learn †", "≥", _TWICE),
    "linear.pass_vw": Target("the same from Vowpal Wabbit's text †", "≥", _TWICE),
    "linear.shards": Target("logloss of eight shards against one †", "≤", 0.005, "{:+.2%}"),
    "recommender.ndcg": Target("NDCG@10 on MovieLens", "≥", 0.45, "{:.3f}"),
    "recommender.rmse": Target("its RMSE", "≤", 0.92, "{:.3f}"),
    "recommender.memory": Target("memory on 10M events †", "≤", 4_000, "{:,.0f} MB"),
    "recommender.top": Target("a top ten there, p99 †", "≤", 10, "{:.1f} ms"),
    "towers.128": Target("PaddleRec's recall model at batch 128, against our faster script, in float32", "≥", _TWICE),
    "towers.2048": Target("the same at batch 2,048", "≥", _TWICE),
    "towers.memory": Target("its memory, parsing included", "≤", 650, "{:,.0f} MB"),
    "translation.bleu": Target("the tiny recipe's BLEU", "≥", 33, "{:.1f}"),
    "translation.seconds": Target("its time, with bf16", "≤", 1_200, "{:,.0f} s"),
    "translation.steps_1": Target("transformer steps against Marian's in float32, one thread", "≥", _TWICE),
    "translation.steps_2": Target("the same on two threads", "≥", _TWICE),
    "translation.to_bleu": Target(
        "reaching BLEU 25, against Marian in float32, each with its own settings", "≥", _TWICE
    ),
    "translation.decoding_1000": Target(
        "translating 1,000 lines, against the faster of Marian and CTranslate2", "≥", _TWICE
    ),
    "translation.decoding_10000": Target("the same for 10,000", "≥", _TWICE),
    "tuning.pruning": Target("reaching the same score with pruning, against our own search without", "≥", 2),
    "tuning.memory": Target("memory to score 10M rows", "≤", 1_000, "{:,.0f} MB"),
    "workers.tiny": Target("two single-thread workers against one: the tiny transformer, batches of 1,000", "≥", 1.6),
    "workers.larger": Target("3 + 3 layers, batches of 2,000", "≥", 1.6),
    "workers.larger_batch": Target("the same with batches of 8,000", "≥", 1.6),
    "workers.larger_fp32": Target("batches of 2,000 in float32", "≥", 1.6),
    "gpu.dlrm": Target("DLRM on a GPU, against our eager PyTorch loop, in float32 †", "≥", 3),
    "gpu.recommender": Target("the same for the recommender †", "≥", 3),
    "gpu.teacher": Target("the teacher's share of a GPU's bf16 matrix rate †", "≥", 0.4, "{:.0%}"),
    "soak.faults": Target("faults in 50 retrains under `kill -9` †", "≤", 0, "{:.0f}"),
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
