"""The manual's commands, recipes and calls, as they are written. Blocks marked `bash` need Docker or a cluster."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

import trainshed
from tests.project import until
from tests.support import SMALL, planted, planted_events, planted_text, saved
from trainshed.recipe.loading import load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SALES = {"name": "sales", "data": {"train": "sales.csv", "label": "churned"}, "model": {"family": "dlrm"}}
RESIDENT = {"serve": "Ready", "up": "Ready", "join": "Waiting", "--wait": "Waiting"}
PADDLEREC = """
mode: [training, inferring]
dataset: [{name: train, data_path: slots, sparse_slots: "log time user a b c item d e label"}]
hyper_parameters: {sparse_feature_dim: 4, fc_sizes: [8], optimizer: {learning_rate: 0.01}}
runner: [{name: training, class: train, epochs: 4}, {name: inferring, class: infer}]
phase: [{name: all, dataset_name: train}]
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def having(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.stem
    )


def sales(day=0):
    rows = planted(1_000, day=day)
    return rows[["shop", "size"]].assign(churned=rows["y"], customer=range(len(rows)))


@having("yaml")
def test_its_recipes_load(page, tmp_path):
    saved(tmp_path, "", "mine.py")
    for text in blocks(page, "yaml"):
        fields = yaml.load(text, yaml.BaseLoader)
        whole = SALES | fields | {"data": ({} if "name" in fields else SALES["data"]) | fields.get("data", {})}
        assert load_recipe(saved(tmp_path, yaml.safe_dump(whole), "recipe.yaml")).name == whole["name"]


def test_its_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [re.sub(r"[^\w-]", "", own.lower().replace(" ", "-")) for own in titles]


@pytest.fixture(scope="module")
def desk(shared_home, tmp_path_factory):
    """The files that the manual speaks of, and the models: three versions of `sales`, `shop` and `en-de`."""
    folder, events, text = tmp_path_factory.mktemp("desk"), planted_events(3_000), planted_text(300)
    events = events.rename(columns={"user": "customer", "item": "product", "y": "stars"})
    slots = (
        f"user:{user} a:1 b:1 c:1 item:{item} d:1 e:1 label:{stars} log:1 time:1\n"
        for stars, user, item, _ in events.values
    )
    files = {name: sales(day) for day, name in enumerate(["sales.csv", "new.csv", "rows.csv", "march.csv"])}
    files |= {"sales.yaml": yaml.safe_dump(SALES), "config.yaml": PADDLEREC, "config.yml": "type: transformer\n"}
    files |= {"events.csv": events, "pairs.csv": events[:9], "customers.csv": events[["customer"]][:9]}
    files |= {"slots/part": "".join(slots), "news.en": "red cat\n", "test.en": "red cat\n", "test.de": "deru tacu\n"}
    files |= {"corpus.en": "\n".join(text["source"]), "corpus.de": "\n".join(text["target"])}
    for name, content in files.items():
        saved(folder, content, name)
    corpus = {"train": {"source": "corpus.en", "target": "corpus.de"}}
    translator = {"name": "en-de", "data": corpus, "model": {"family": "transformer", **SMALL["transformer"]}}
    saved(folder, yaml.safe_dump(translator | {"train": {"epochs": 1}}), "en-de.yaml")
    shop = {"train": "events.csv", "user": "customer", "item": "product", "label": "stars"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (shared_home | {"TRAINSHED_HOME": str(folder / ".trainshed")}).items():
            patch.setenv(name, value)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        patch.chdir(folder)
        for seed in range(3):
            every_pass = {"checkpoint": {"every": "1 epoch", "keep": 9}, "early_stopping": {"patience": 9}}
            trainshed.promote(
                "sales", trainshed.train(SALES | {"train": {"epochs": 9, "seed": seed, **every_pass}}).version
            )
        for recipe in ({"name": "shop", "data": shop, "model": {"family": "recommender"}}, "en-de.yaml"):
            trainshed.train(recipe, ["train.epochs=1"])
            trainshed.promote(recipe["name"] if isinstance(recipe, dict) else recipe, 1)
        yield folder


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@having("sh")
def test_its_commands_run(page, desk, tmp_path):
    folder = shutil.copytree(desk, tmp_path / "desk", ignore=shutil.ignore_patterns(".trainshed"))
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    if any(line.startswith("trainshed init") for line in lines):
        (folder / "sales.yaml").unlink()
    with ExitStack() as stack:
        for at, line in enumerate(line for line in lines if not line.startswith("make ")):
            line = line.replace("RUN_ID", trainshed.status("sales").versions[-1].run_id)
            with (log := tmp_path / f"{at}.log").open("w") as stream:
                process = subprocess.Popen(["bash", "-c", f"exec {line}"], cwd=folder, stdout=stream, stderr=stream)
            stack.callback(process.wait, 60)
            stack.callback(process.terminate)
            if word := next((RESIDENT[own] for own in line.partition("#")[0].split() if own in RESIDENT), None):
                until(lambda: word in log.read_text() or process.poll() is not None)  # noqa: B023
                time.sleep(0.5)
                assert not process.poll(), (line, log.read_text())
            else:
                assert process.wait(150) == 0 and "error_code" not in log.read_text(), (line, log.read_text())


@pytest.mark.slow
@pytest.mark.xdist_group("manual")
@pytest.mark.parametrize("page", ["data.md", "serving.md"])  # other tests run the other pages' classes and the webhook
def test_its_calls_run(page, desk):
    script = "import mlflow, pandas, trainshed\nframe = pandas.read_csv('new.csv')\n"
    done = subprocess.run([sys.executable, "-c", script + "".join(blocks(ROOT / "docs" / page, "python"))], cwd=desk)
    assert done.returncode == 0
