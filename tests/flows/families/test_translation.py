import re
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pytest
import torch
from starlette.testclient import TestClient

import trainshed
from tests.data.formats.test_parallel_text import pair
from tests.support import WORDS, planted_text, prepared, saved
from trainshed.cli.arguments import main
from trainshed.models.transformer.network import weight_shapes
from trainshed.models.transformer.shape import Layout
from trainshed.recipe.loading import load_recipe
from trainshed.servers.serve import Champion, application

pytestmark = pytest.mark.usefixtures("direct")

NEW = planted_text(3, seed=9)


def test_it_translates_everywhere_sets_slipped_lines_aside_and_fine_tunes(project):
    files = {side: f"data/*.{side}" for side in NEW}
    project.write_recipe("transformer", data={"train": files}, train={"epochs": 10, "learning_rate": 0.01})
    pair(project.folder / "data", planted_text(), "0")
    first = project.retrain()
    assert first.outcome == "promoted" and "copying the source" in first.reason and first.metrics["test_bleu"] > 90
    assert project.artifacts(first.run_id, "marian") == ["marian/train.log", "marian/valid.log"]
    assert "Sample translations" in Path(project.mlflow.download_artifacts(first.run_id, "report.md")).read_text()

    expected = trainshed.predict(project.name, NEW).translation
    asked, out = saved(project.folder, f"{NEW.source[0]}\n\n{NEW.source[1]}", "asked.en"), project.folder / "out.txt"
    assert main(["predict", project.name, str(asked), "-o", str(out)]) == 0
    assert out.read_text() == f"{expected[0]}\n\n{expected[1]}\n"
    assert main(["predict", project.name, str(asked), "--keep", "source", "-o", str(out)]) == 2
    assert main(["predict", project.name, str(asked), "--top", "2", "-o", str(out)]) == 0
    assert re.match(rf"0 \|\|\| {expected[0]} \|\|\| F0= -[\d.]+ \|\|\| -[\d.]+\n0 .*\n1 ", out.read_text())
    assert trainshed.predict(project.name, saved(project.folder, NEW, "asked.csv")).translation.equals(expected)
    loaded = mlflow.pyfunc.load_model(trainshed.load(project.name).folder)
    assert loaded.predict(NEW.source.tolist()).translation.tolist() == expected.tolist()
    served = TestClient(application(Champion(project.name))).post("/invocations", json={"inputs": [NEW.source[0]]})
    assert served.json() == {"predictions": [{"translation": expected[0]}]}

    slipped = planted_text(day=1)
    slipped.loc[1250:, "target"] = np.roll(slipped.target[1250:], 1)
    pair(project.folder / "data", slipped, "1")
    pair(project.folder / "data", planted_text(day=2, words=[*WORDS, "toad"]), "2")
    second = project.retrain()
    assert (second.outcome, project.params(second)["start"]) == ("promoted", "from version 1")
    assert re.search(r"1\.source.*have lines slipped", str(project.status()), re.DOTALL)
    logged = project.mlflow.get_run(second.run_id).data.metrics
    assert 0 < logged["champion_new_bleu"] < logged["test_bleu"]
    scored = trainshed.score(project.recipe, {"predict": {"input": "asked.csv", "output": "scored.tsv"}})
    assert (project.folder / "scored.tsv").read_text().startswith("translation\tmodel\n") and scored.rows == len(NEW)
    assert logged["test_bleu"] > logged["champion_test_bleu"] + 5 and project.retrain().outcome == "skipped"


CONFIG = """
type: transformer
train-sets:
  - ${CORPUS}/a.source
  - ${CORPUS}/a.target
interpolate-env-vars: true
model: out/model.npz
dim-emb: 32
transformer-heads: 2
transformer-dim-ffn: 32
max-length: 9
max-length: 60
tied-embeddings-all: true
learn-rate: 1e-2
beam-size: 2
mini-batch: 16
mini-batch-words: 400
mini-batch-warmup: 10
logical-epoch: 10Kt
after: 3e,1Ku
valid-freq: 10Kt
save-freq: 20Kt
disp-freq: 50
disp-first: 2
lr-report: true
valid-metrics: [chrf, ce-mean-words]
valid-translation-output: out/valid.{U}.txt
keep-best: true
cost-scaling: [256.f, 10000, 1.f, 256.f]
sync-sgd: true
"""


@pytest.fixture
def imported(project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("CORPUS", str(project.folder))

    def run(config, *overrides):
        capsys.readouterr()
        assert (
            main(["import", "marian", str(saved(project.folder, config, "c.yml")), f"name={project.name}", *overrides])
            == 0
        )
        project.recipe.write_text(text := capsys.readouterr().out)
        return text

    return run


def test_a_marian_config_trains_leaves_marians_files_and_starts_another(project, imported):
    pair(project.folder, planted_text())
    several = imported(CONFIG + "devices: [2, 3]\nsharding: global\nsync-freq: 50u\n")
    for setting in ("device: cuda:2", "workers: 2", "shard_optimizer: global", "check_replicas_every: 50"):
        assert setting in several.replace("'", "")
    assert "#   sync-sgd: " in imported(CONFIG)
    first, out = project.train(), project.folder / "out"
    lines, stamp = (out / "train.log").read_text().splitlines(), r"\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\] "
    assert re.fullmatch(
        rf"{stamp}Ep\. 0\.\d{{3}} : Up\. 2 : Sen\. 32 : Cost \d\.\d{{8}} \* (\d+) @ \1 after \d+ : Time [\d.]+s : "
        r"[\d.]+ words/s : gNorm \d+\.\d{4} : L\.r\. 1\.0000e-02",
        lines[1],
    )
    valid = (out / "valid.log").read_text().splitlines()
    verdict = r"(new best|stalled \d times \(last best: [\d.]+\))"
    assert len(valid) == 6 and valid == [line for line in lines if "[valid]" in line]
    assert all(
        re.fullmatch(rf"{stamp}\[valid\] Ep\. \d\.0\d\d : Up\. \d+ : [\w-]+ : [\d.]+ : {verdict}", line)
        for line in valid
    )
    names = sorted(re.sub(r"\d+", "N", path.name) for path in out.iterdir() if path.suffix not in (".log", ""))
    models = ["model.npz", "model.npz.best-ce-mean-words.npz", "model.npz.best-chrf.npz"]
    assert names == [*["model.iterN.npz"] * 2, *models, *["valid.N.txt"] * 3, "vocab.spm"]

    imported(
        CONFIG + "pretrained-model: out/model.npz\nvocabs: [out/vocab.spm, out/vocab.spm]\nmodel: b/m.npz\nafter: 2u"
    )
    assert project.curve(project.train().run_id, "valid_chrf")[0] == (0, first.metrics["valid_chrf"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("vocabs: [a.fsv, b.fsv]", "line 2: vocabs: factored vocabularies are not supported"),
        (
            "transformer-decoder-autoreg: average-attention",
            "line 2: transformer-decoder-autoreg: average-attention is not",
        ),
        ("lemma-dim-emb: 8", "line 2: lemma-dim-emb: 8 is not supported"),
        ("beam-sise: 4", "line 2: beam-sise: this key is not supported (did you mean 'beam-size'?)"),
        ("valid-freq: 1e", "line 2: valid-freq: should be a number in the units u, t"),
        ("transformer-postprocess: dhn", "line 2: transformer-postprocess: model.postprocess: should be some of"),
        ("log: ${NO_SUCH}/a\ninterpolate-env-vars: true", "line 2: log: the environment has no NO_SUCH"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, capsys, line, message):
    assert main(["import", "marian", str(saved(tmp_path, f"type: transformer\n{line}", "c.yml"))]) == 2
    assert message in capsys.readouterr().err


def parameters(model):
    layout = Layout(**model.model_dump(include=set(Layout.model_fields)))
    return sum(rows * columns for _, (rows, columns), _ in weight_shapes(layout, [32_000] * 2))


def test_the_teacher_recipe_has_marians_count_of_parameters():
    assert parameters(load_recipe("configs/translation-teacher.yaml").model) == 309_869_824


@pytest.mark.slow
def test_marians_teacher_config_takes_real_updates_and_shrunk_runs_to_its_end(project, imported, outside_data):
    corpus = {side: outside_data / f"multi30k/train.{end}.gz" for side, end in (("source", "en"), ("target", "de"))}
    config = (outside_data.parent / "formats/marian-teacher.yml").read_text()
    imported(config, *(f"data.train.{side}={path}" for side, path in corpus.items()))
    recipe = load_recipe(project.recipe, ["model.workspace_mb=300"])
    assert parameters(recipe.model) == 309_869_824
    learner = recipe.model.learner(prepared(project.folder, **recipe.data.model_dump()), recipe.train)
    assert sum(map(torch.numel, learner.network.parameters())) == 309_869_824 - 1_025 * (
        32_000 - learner.tokenizer.sizes[0]
    )
    batch = learner.batch(0, 0, 0)
    losses = [float(learner.step(batch, 0)) for _ in range(4)]
    assert losses[0] == losses[1] > losses[2] > losses[3]  # the first update's rate is zero
    del learner

    small = [
        "embedding_dim=32",
        "ffn_dim=32",
        "decoder_ffn_dim=32",
        "encoder_depth=1",
        "decoder_depth=1",
        "workspace_mb=5",
    ]
    short = ["epoch_size=1000 tokens", "validate_every=20K tokens", "accumulate.size=1000 tokens", "learning_rate=0.5"]
    data = ["data.vocabulary.size=500", "data.max_rows=3000"]
    result = project.train(*data, *(f"model.{own}" for own in small), *(f"train.{own}" for own in short))
    assert result.outcome == "promoted" and len(project.curve(result.run_id, "valid_bleu")) == 2
    assert (project.folder / "model.npz.best-chrf.npz").exists() and (project.folder / "valid.trg.output").exists()
