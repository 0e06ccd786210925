"""The transformer beside Marian on Multi30k, from `TRAINSHED_TEST_DATA`. Arguments choose among the parts."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import sacrebleu
import torch

import trainshed
from benchmarks.support.clicks import FOLDER, scratch_folder
from benchmarks.support.commands import TRAINSHED, older_peer_python, peer_python, timed
from benchmarks.support.library import prepared
from benchmarks.support.targets import note
from trainshed.models.transformer.beam import translate
from trainshed.models.transformer.network import Dropouts, Transformer
from trainshed.models.transformer.npz import marian_config, read_npz, write_npz
from trainshed.models.transformer.pairs import surprises
from trainshed.models.transformer.shape import Blueprint, Layout, Search
from trainshed.recipe.loading import load_recipe
from trainshed.runtime.encoding.tokenizer import Tokenizer
from trainshed.training.torch.devices import choose_precision

_RECIPE = "translation-tiny.yaml"
_TRAINED = FOLDER / "translation-tiny"  # `quality` leaves it for the other parts
THREE_AND_THREE = [
    "embedding_dim=256",
    "encoder_depth=3",
    "decoder_depth=3",
    "ffn_dim=1024",
    "dropout=0.1",
    "batch_tokens=2000",
]
# Marian has no such setting, and learns sooner at a lower rate.
_WITHOUT_BRANCH_SCALE = ["train.learning_rate=0.003", "model.decay_from_update=2000"]
_LAYOUTS = {
    "post-norm": {},
    "pre-norm, untied, gelu": {
        "preprocess": "n",
        "postprocess": "da",
        "postprocess_top": "n",
        "activation": "gelu",
        "tied": "none",
    },
    "tied layers, normalised embeddings": {
        "tied_layers": [1, 1, 3],
        "postprocess_embeddings": "nd",
        "decoder_ffn_dim": 24,
        "tied": "source",
    },
    "SSRU, swish, normalised twice": {"preprocess": "n", "decoder": "ssru", "activation": "swish", "tied": "target"},
}


def marian(command: str, **options: object) -> list[str]:
    words = [older_peer_python(), Path(__file__).parent / "peers/marian.py", command]
    for key, value in options.items():
        words += [f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value])]
    return list(map(str, words))


def lines(folder: Path, name: str, count: int | None = None) -> list[str]:
    return gzip.decompress((folder / f"multi30k/{name}.gz").read_bytes()).decode().split("\n")[:-1][:count]


def written(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


def _seconds_to_bleu(log: list[str], wanted: float) -> float | None:
    """The sum of the log's own times, which leave validation out."""
    seconds = validating = 0.0
    for line in log:
        if found := re.search(r" : Time ([\d.]+)s", line):
            seconds, validating = seconds + float(found[1]) - validating, 0.0
        elif found := re.search(r"Total translation time: ([\d.]+)s", line):  # Marian counts it in the next line's
            validating = float(found[1])
        elif (found := re.search(r"bleu[\w-]* : ([\d.]+)", line)) and float(found[1]) >= wanted:
            return seconds
    return None


def quality(folder: Path) -> None:
    """BLEU is worked out here, from what `predict` writes."""
    timing = timed(*TRAINSHED, "train", _RECIPE, "--json", cwd=folder)
    shutil.rmtree(_TRAINED, ignore_errors=True)
    shutil.copytree(trainshed.load(json.loads(timing.output)["model_uri"]).folder, _TRAINED)
    found = timed(*TRAINSHED, "predict", _TRAINED, folder / "multi30k/test_2016_flickr.en.gz").output.split("\n")[:-1]
    scores = [
        metric(found, [lines(folder, "test_2016_flickr.de")]).score
        for metric in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)
    ]
    note("translation.bleu", scores[0])
    note("translation.seconds", timing.seconds)
    print(
        "The tiny recipe: {:.0f} s, {:.0f} MB, BLEU {:.2f}, chrF {:.2f}".format(
            timing.seconds, timing.megabytes, *scores
        )
    )


def agreement(folder: Path) -> None:
    import ctranslate2

    data = _TRAINED / "data/trainshed"
    blueprint, tokenizer, sources = (
        Blueprint.read(data),
        Tokenizer.read(data),
        lines(folder, "test_2016_flickr.en", 200),
    )
    weights = {name: torch.from_numpy(array) for name, array in read_npz(data / "model.npz", blueprint).items()}
    beams = translate(
        Transformer(blueprint.layout, weights).eval(), tokenizer.source.encode(sources), Search(beam_size=1)
    )
    ours, common = (
        np.array(tokenizer.texts([beam[0].pieces for beam in beams])),
        {"vocabs": [data / "vocab.spm"] * 2, "cpu_threads": 1},
    )
    command = marian(
        "decode", models=data / "model.npz", beam_size=1, mini_batch=1, input=written(folder / "in", sources), **common
    )
    results = ctranslate2.Translator(str(data / "ctranslate2")).translate_batch(
        tokenizer.source.encode(sources, out_type=str), beam_size=1, disable_unk=True
    )
    theirs = {
        "Marian": timed(*command).output.split("\n")[:-1],
        "CTranslate2": [
            tokenizer.target.decode(own.hypotheses[0][: 3 * len(source) + 3])
            for own, source in zip(results, tokenizer.source.encode(sources), strict=True)
        ],
    }
    for name, found in theirs.items():
        print(f"{name} gives our greedy output for {(ours == found).sum()} of 200")
    targets = lines(folder, "test_2016_flickr.de", 200)
    for name, options in _LAYOUTS.items():
        layout = Layout(**{"embedding_dim": 32, "ffn_dim": 48, "tied": "all"} | options)
        network = Transformer.random(layout, tokenizer.sizes, Dropouts(), False).eval()
        arrays = {key: value.add_(0.1 * torch.randn_like(value)).numpy() for key, value in network.state_dict().items()}
        write_npz(arrays, blueprint.model_copy(update={"layout": layout}), folder / "random.npz")
        command = marian(
            "score", model=folder / "random.npz", train_sets=[folder / "in", written(folder / "out", targets)], **common
        )
        gap = np.array(timed(*command).output.split(), float) + surprises(network, *tokenizer.pairs(sources, targets))
        print(
            f"Random weights, {name}: Marian's log-probabilities of sentences differ by at most {np.abs(gap).max():.4f}"
        )


def _marians_training(folder: Path, overrides: list[str], **options: object) -> list[str]:
    """The same network, vocabulary, batches and optimizer."""
    recipe = load_recipe(folder / _RECIPE, overrides)
    data, model = prepared(recipe.data, folder / "cache"), recipe.model
    config = marian_config(model.learner(data, recipe.train).blueprint)
    config |= {"transformer-dropout": model.dropout, "label-smoothing": model.label_smoothing, "clip-norm": 0}
    config |= {"learn-rate": recipe.train.learning_rate, "optimizer-params": [*model.betas, model.epsilon]}
    config |= {
        "lr-warmup": model.warmup_updates,
        "lr-decay-inv-sqrt": [model.decay_from_update],
        "exponential-smoothing": 1 - model.averaging,
    }
    config |= {
        "mini-batch": 100,
        "maxi-batch": 1_000,
        "max-length": 256,
        "shuffle-in-ram": True,
        "sync-sgd": True,
        "seed": 1,
    }
    (own := Path(tempfile.mkdtemp(dir=folder))).joinpath("config.yml").write_text(json.dumps(config))
    files = {
        "train_sets": [recipe.data.train[0].source, recipe.data.train[0].target],
        "vocabs": [data.folder / "vocab.spm"] * 2,
    }
    return marian(
        "train",
        config=own / "config.yml",
        model=own / "model.npz",
        mini_batch_words=model.batch_tokens,
        **files,
        **options,
    )


def steps(folder: Path) -> None:
    overrides = ["data.vocabulary.size=8000", *(f"model.{own}" for own in THREE_AND_THREE)]
    print("\n| Threads | Trainer | Target tokens/s | Times Marian |\n|---|---|---|---|")
    for threads in (1, 2):
        command = _marians_training(folder, overrides, cpu_threads=threads, after="23u", disp_freq="1u")
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        tokens, seconds = np.array(re.findall(r"\* (\d+) @.*Time ([\d.]+)s", log.replace(",", ""))[3:], float).sum(
            axis=0
        )
        rates = {"Marian": tokens / seconds}
        torch.set_num_threads(threads)
        for precision in ("auto", "fp32"):
            recipe = load_recipe(folder / _RECIPE, [*overrides, f"model.precision={precision}"])
            learner, marks = recipe.model.learner(prepared(recipe.data, folder / "cache"), recipe.train), []
            for position in range(23):
                started = time.perf_counter()
                learner.step(batch := learner.batch(0, 0, position), position)
                marks.append((batch.tokens, time.perf_counter() - started))
            rates[f"Trainshed, {learner.precision}"] = rate = np.divide(*np.sum(marks[3:], axis=0))
            if precision == "fp32":  # as Marian's is
                note(f"translation.steps_{threads}", rate / rates["Marian"])
        for name, rate in rates.items():
            print(f"| {threads} | {name} | {rate:,.0f} | {rate / rates['Marian']:.1f} |", flush=True)


def to_bleu(folder: Path) -> None:
    """Marian trains in float32 on a CPU, so the target is for that precision."""

    def ours(precision: str) -> tuple[list[str], Path]:
        overrides = ["train.validate_every=500 updates", "train.report_every=50 updates", f"name=to-bleu-{precision}"]
        overrides += [f"model.precision={precision}", f"model.marian.folder={folder / precision}"]
        return [*TRAINSHED, "train", _RECIPE, *overrides], folder / precision / "train.log"

    valid = [folder / f"multi30k/val.{language}.gz" for language in ("en", "de")]
    options = {
        "valid_sets": valid,
        "valid_metrics": "bleu-detok",
        "valid_freq": "500u",
        "disp_freq": "50u",
        "beam_size": 4,
        "normalize": 1,
    }
    has_bf16 = choose_precision("auto", torch.device("cpu"), is_mostly_products=True) == torch.bfloat16
    commands = {
        **({"Trainshed, bf16": ours("bf16")} if has_bf16 else {}),
        "Trainshed, fp32": ours("fp32"),
        "Marian": (
            _marians_training(
                folder, _WITHOUT_BRANCH_SCALE, cpu_threads=2, log=folder / "marian.log", quiet_translation=[], **options
            ),
            folder / "marian.log",
        ),
    }
    times = {}
    for name, (command, log) in commands.items():
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            seconds = None
            while seconds is None and process.poll() is None:
                time.sleep(1)
                seconds = _seconds_to_bleu(log.read_text().splitlines(), 25) if log.exists() else None
            process.terminate()
        updates = re.findall(r"Up\. (\d+) : bleu", log.read_text())[-1]
        print(
            f"{name} reaches a validation BLEU of 25 after {seconds:.0f} s of training and {updates} updates",
            flush=True,
        )
        times[name] = seconds
    note("translation.to_bleu", times["Marian"] / times["Trainshed, fp32"])


def decoding(folder: Path) -> None:
    data = _TRAINED / "data/trainshed"
    options = {
        "models": data / "model.npz",
        "vocabs": [data / "vocab.spm"] * 2,
        "cpu_threads": 2,
        "beam_size": 4,
        "normalize": 1,
    }
    options |= {"mini_batch": 32, "maxi_batch": 100, "maxi_batch_sort": "src", "quiet_translation": []}
    shutil.copytree(_TRAINED, folder / "plain", ignore=shutil.ignore_patterns("ctranslate2"))
    print("\n| Lines | Command | Seconds | Peak MB | Times as fast as the faster peer |\n" + "|---" * 5 + "|")
    for count in (1_000, 10_000):
        path = written(folder / "in", lines(folder, "train.en", count))
        peers = {
            "Marian": marian("decode", input=path, **options),
            "CTranslate2": [peer_python(), "-m", "benchmarks.peers.ctranslate", data, path],
        }
        commands = peers | {
            name: [*TRAINSHED, "predict", model, path]
            for name, model in (("`predict`", _TRAINED), ("without CTranslate2", folder / "plain"))
        }
        timings = {name: timed(*command) for name, command in commands.items()}
        fastest = min(timings[name].seconds for name in peers)
        note(f"translation.decoding_{count}", fastest / timings["`predict`"].seconds)
        for name, timing in timings.items():
            print(
                f"| {count:,} | {name} | {timing.seconds:.1f} | {timing.megabytes:.0f} | {fastest / timing.seconds:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    with scratch_folder() as scratch:
        os.environ["TRAINSHED_HOME"] = f"{scratch}/home"
        (Path(scratch) / "multi30k").symlink_to(Path(os.environ["TRAINSHED_TEST_DATA"]).absolute() / "multi30k")
        shutil.copy(f"configs/{_RECIPE}", scratch)
        for part in sys.argv[1:] or ("quality", "agreement", "steps", "to_bleu", "decoding"):
            globals()[part](Path(scratch))
