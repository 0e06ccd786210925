import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.data.formats.test_parallel_text import pair
from tests.support import SMALL, TEXT, learner_for, planted_text, prepared, saved
from trainshed.recipe.importers.marian import import_marian
from trainshed.recipe.loading import load_recipe
from trainshed.runtime.encoding.tokenizer import learn_pieces
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

ROWS = planted_text(400)
CONTINUING = """type: transformer
model: out/model.npz
vocabs: [out/vocab.spm, out/vocab.spm]
train-sets: [a.source, a.target]
valid-metrics: cross-entropy
valid-translation-output: out/dev.out
beam-size: 1
keep-best: true
learn-rate: 0.001
lr-warmup: 100
lr-decay-inv-sqrt: 100
after: 2u
"""


@pytest.fixture(autouse=True)
def where_marian_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported(config):
    return load_recipe(saved(Path(), import_marian(saved(Path(), config, "c.yml")), "recipe.yaml"))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    learner, _ = learner_for("transformer", prepared(folder, ROWS, **TEXT), {"ctranslate2": False}, seed=5)
    learner.export(folder)
    return folder


@pytest.fixture
def marians_files(export, tmp_path):
    pair(tmp_path, ROWS)
    for name in ("model.npz.best-ce-mean-words.npz", "model.iter2.npz", "dev.out", "train.log"):
        saved(tmp_path, f"Marian's {name}\n", f"out/{name}")
    saved(tmp_path, "epochs: 3\nbatches: 400\n", "out/model.npz.progress.yml")
    for name in ("model.npz", "vocab.spm"):
        shutil.copy(export / name, "out")
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def train(recipe, folder):
    learner = recipe.model.learner(prepared(folder, **recipe.data.model_dump()), recipe.train)
    start = recipe.train.start_from and (lambda: learner.foreign_state(Path(recipe.train.start_from)))
    fit(learner, recipe.train, Checkpoints(folder), lambda *_: None, start, recipe.model.watchers(learner, folder))
    return learner


def kept():
    return {str(path.relative_to("out")): path.read_bytes() for path in Path("out").glob("before-*/*")}


def test_an_existing_model_is_continued_with_its_own_shape_and_schedule_and_is_kept(marians_files, tmp_path):
    recipe = imported(CONTINUING + "dim-emb: 512\npretrained-model: other.npz\n")
    assert recipe.model.embedding_dim == SMALL["transformer"]["embedding_dim"]
    learner = train(recipe, tmp_path / "first")
    assert learner.learning_rate == pytest.approx(0.001 * (100 / 402) ** 0.5)
    change = np.abs(np.load("out/model.npz")["Wemb"] - np.load("out/before-trainshed/model.npz")["Wemb"])
    assert 0 < change.max() < 0.002
    train(recipe, tmp_path / "second")
    replaced = ("model.npz", "model.npz.best-ce-mean-words.npz", "model.iter2.npz", "dev.out")
    assert kept() == {f"before-trainshed/{name}": marians_files[name] for name in replaced}
    assert Path("out/train.log").read_bytes().startswith(marians_files["train.log"] + b"[")


def test_a_recipe_that_starts_anew_keeps_the_model_with_its_vocabulary(marians_files, tmp_path):
    config = CONTINUING.replace("vocabs: [out/vocab.spm, out/vocab.spm]", "dim-vocabs: 40\ntied-embeddings-all: true")
    with pytest.raises(
        InputError, match=r"vocabs: continuing out/model\.npz takes its vocabularies, and none is named"
    ):
        imported(config)
    recipe = imported(config + "no-reload: true\ndim-emb: 16\ntransformer-dim-ffn: 16\n")
    assert recipe.train.start_from is None
    train(recipe, tmp_path / "run")
    assert all(kept()[f"before-trainshed/{name}"] == marians_files[name] for name in ("model.npz", "vocab.spm"))
    assert imported(config).train.start_from is None


def test_vocabularies_in_use_stay_where_they_are(tmp_path):
    pair(tmp_path, ROWS)
    theirs = {"target.spm": learn_pieces(ROWS.source, 40), "source.spm": learn_pieces(ROWS.target, 40)}
    for name, content in theirs.items():
        saved(tmp_path, content, f"out/{name}")
    config = CONTINUING + "vocabs: [out/target.spm, out/source.spm]\ndim-emb: 16\ntransformer-dim-ffn: 16\n"
    train(imported(config), tmp_path / "run")
    assert {name: Path("out", name).read_bytes() for name in theirs} == theirs


def test_a_task_stands_for_marians_preset_and_the_configs_own_keys_beat_it():
    big = imported("task: transformer-big\n")
    shape = {"encoder_depth": 6, "decoder_depth": 6, "embedding_dim": 1024, "ffn_dim": 4096, "heads": 16, "tied": "all"}
    rest = {"betas": (0.9, 0.998), "epsilon": 1e-9, "warmup_updates": 8000, "cost": "mean", "clip_norm": None}
    assert big.model.model_dump(include={*shape, *rest}) == shape | rest
    assert (big.train.learning_rate, big.data.max_length, big.model.workspace_mb) == (0.0002, 100, 13_000)
    base = imported("dec-depth: 2\ntask: [transformer-base-prenorm]\nfp16: true\nno-shuffle: true\n").model
    assert (base.encoder_depth, base.decoder_depth, base.embedding_dim, base.preprocess) == (6, 2, 512, "n")
    assert (base.cost_scaling.factor, base.cost_scaling.multiplier, base.shuffle) == (8, 1, "none")


@pytest.mark.parametrize(("sizes", "wanted"), [("[8000, 32000]", [8_000, 32_000]), ("500", [500, 32_000])])
def test_each_language_gets_its_own_size(sizes, wanted):
    assert imported(f"type: transformer\ndim-vocabs: {sizes}\n").data.vocabulary.size == wanted


def test_vocabularies_are_learnt_at_their_own_sizes(tmp_path):
    data = prepared(tmp_path, ROWS, **TEXT, vocabulary={"size": [25, 30], "joint": False})
    assert data.contents.pieces == [25, 30]


def test_an_alignment_is_a_third_file_or_a_third_field():
    assert imported("type: transformer\nguided-alignment: a.links\n").data.train[0].alignment.endswith("a.links")
    tabbed = imported("type: transformer\ntsv: true\ntrain-sets: a.tsv\nguided-alignment: 2\n")
    assert tabbed.model.guided_alignment == 0.1 and tabbed.data.train[0].endswith("a.tsv")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("task: comet-qe", "task: comet-qe is not supported"),
        ("best-deep: true", "best-deep: it stands for a recurrent model"),
        ("guided-alignment: a.links\ntrain-sets: a.tsv", "guided-alignment: with a TSV file this is the number"),
        ("guided-alignment: 0\ntsv: true", "guided-alignment: .* only 2, the third"),
        ("vocabs: [en.spm, ed.spm]", r"vocabs: en\.spm exists, but ed\.spm does not"),
        ("dim-vocabs: [8000, 32000]\ntied-embeddings-all: true", "dim-vocabs: the embeddings are tied"),
        ("dim-vocabs: [8000, 32000]\nvocabs: [v.spm, v.spm]", "dim-vocabs: vocabs names one file"),
        ("tied-embeddings: ture", "tied-embeddings: should be true or false"),
        ("mini-batch: [64, 128]", "mini-batch: should be one number"),
        ("model: model.bin", r"model: model\.bin is not supported"),
        ("model: broken.npz\nvocabs: en.spm", r"model: broken\.npz exists, and cannot be continued"),
    ],
)
def test_what_would_be_passed_over_is_refused(tmp_path, lines, message):
    for name in ("en.spm", "broken.npz"):
        saved(tmp_path, "?", name)
    with pytest.raises(InputError, match=f"line 2: {message}"):
        imported(f"type: transformer\n{lines}\n")
