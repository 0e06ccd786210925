"""The registry on SQLite and on PostgreSQL, which enforces the limits of MLflow's columns."""

import json
import uuid

import pytest
from mlflow import MlflowClient

from tests.servers.stores import PASSWORD, postgres
from trainshed.runs.controls import promote_by_hand, promote_unless_held, release_file, roll_back
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint
from trainshed.tracking.client import mlflow_client
from trainshed.tracking.registry.model import Attempt, SetAside
from trainshed.tracking.registry.status import read_status
from trainshed.tracking.registry.versions import note_verdict, read_champion, read_registered, write_notes
from trainshed.tracking.runs import close_run, log_parameters, open_run

REASON = "no worse than the champion, with newer data (logloss 0.4874 against 0.4986)"
AWKWARD = "first \0 \udce9 " + '"🙂' * 6_000 + " last"


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def count(request, tmp_path_factory):
    """Sets the store up, and says how many of a thing to try on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("registry"))
        patch.setenv("TRAINSHED_HOME", str(folder / "home"))
        if request.param == "sqlite":
            yield 40
            return
        with postgres() as server:
            patch.setenv("PGPASSWORD", PASSWORD)
            patch.setenv("MLFLOW_TRACKING_URI", server.url.replace("postgresql:", "postgresql+psycopg:"))
            yield 1_000


@pytest.fixture
def client(count):
    with mlflow_client() as client:
        return client


@pytest.fixture
def name(client):
    """Of a model with three versions."""
    name = client.create_registered_model(f"m{uuid.uuid4().hex[:8]}").name
    for _ in range(3):
        client.create_model_version(name, "unused")
    return name


def test_promotions_go_on_and_each_writes_as_little_as_the_first(name, client, count, monkeypatch):
    written, set_tag = [], MlflowClient.set_registered_model_tag
    monkeypatch.setattr(MlflowClient, "set_registered_model_tag", lambda *given: written.append(set_tag(*given)))
    for number in range(count):
        assert promote_unless_held(read_registered(name), number % 3 + 1, f"{number}: {REASON}") is None
    assert len(written) < 1.5 * count and len(client.get_registered_model(name).tags) < 10
    status = read_status(name)
    assert (read_champion(name), status.rollback_target) == (1, 3)
    assert [entry.reason for entry in status.history] == [f"{number}: {REASON}" for number in range(count)][-200:]
    roll_back(name, "")
    assert read_champion(name) == 3


def test_many_files_are_set_aside_and_released(name, count):
    registered, files = (
        read_registered(name),
        {fingerprint(day): f"/data/day={day}/part-{day % 4}.csv" for day in range(count)},
    )
    registered.set_aside = {digest: SetAside(path=path, reason=REASON) for digest, path in files.items()}
    write_notes(registered, "set_aside")
    assert read_registered(name).set_aside == registered.set_aside
    release_file(name, "/data/day=7/part-3.csv")
    registered = read_registered(name)
    assert (len(registered.set_aside), registered.released) == (count - 1, [fingerprint(7)])
    for folder in range(4):
        assert f"files named part-{folder}.csv are released" in release_file(name, f"part-{folder}.csv")
    registered = read_registered(name)
    assert (registered.set_aside, set(registered.released)) == ({}, set(files))


def test_long_and_odd_texts_keep_their_ends(name, client):
    promote_by_hand(name, 1, AWKWARD)
    note_verdict(name, 1, "promoted", AWKWARD)
    registered = read_registered(name)
    registered.set_aside = {"0": SetAside(path="/é" * 2_000 + "/day.csv", reason=AWKWARD)}
    registered.last_attempt = Attempt(inputs="a", learning_key="b", at=1, outcome="rejected", reason=AWKWARD)
    write_notes(registered, "set_aside", "last_attempt")
    run = open_run(name, "job", AWKWARD, {"model": AWKWARD})
    log_parameters(run, {"label": AWKWARD, "options": {"a" * 60: {"b" * 60: {"c" * 60: {"d" * 60: {"e" * 60: 1}}}}}})
    close_run(run.id, "FINISHED", {"mlflow.note.content": AWKWARD})
    status, logged = read_status(name), client.get_run(run.id).data
    texts = [own.reason for own in (*status.history, status.versions[-1], *status.set_aside, status.last_run)]
    texts += [logged.params.pop("label"), *map(logged.tags.get, ("model", "mlflow.note.content", "mlflow.runName"))]
    assert [(text[:9], text[-6:]) for text in texts] == [("first \ufffd \ufffd", "🙂 last")] * 8
    assert list(logged.params.values()) == [json.dumps({"d" * 60: {"e" * 60: 1}})]
    assert "is released" in release_file(name, "day.csv")


def test_collections_in_one_tag_each_are_read_and_go_on(name, client):
    history = [{"version": version, "since": 1.0, "action": "promoted", "reason": "old"} for version in (1, 2)]
    set_aside = {digest: {"path": f"/{digest}.csv", "reason": "empty", "data_key": None} for digest in "ab"}
    for note, value in {"history": history, "set_aside": set_aside, "released": ["c"], "hold": None}.items():
        client.set_registered_model_tag(name, f"trainshed.{note}", json.dumps(value))
    client.set_registered_model_tag(name, "trainshed.history.0", json.dumps({0: history[0]}))  # as a crash leaves it
    client.set_registered_model_alias(name, "champion", "2")
    assert read_registered(name).rollback_target() == 1
    promote_by_hand(name, 3, "new")
    release_file(name, "a.csv")
    registered = read_registered(name)
    assert [(entry.version, entry.reason) for entry in registered.history] == [(1, "old"), (2, "old"), (3, "new")]
    assert (list(registered.set_aside), registered.released) == (["b"], ["a", "c"])


@pytest.mark.parametrize("version", [None, 2])
def test_the_reason_for_keeping_the_champion_is_shown(name, version):
    for earlier in (1, 2, 3):
        promote_by_hand(name, earlier, "")
    roll_back(name, "odd scores")
    promote_by_hand(name, version, reason := "the feed is mended, " * 30)
    status = read_status(name)
    assert (status.champion, status.hold, status.rollback_target) == (2, None, 1)
    assert f"version 2 kept: {reason}" in str(status) and "version 2 rolled back: odd scores" in str(status)


def test_a_model_without_a_champion_is_told_from_none(name):
    with pytest.raises(InputError, match="has no champion"):
        read_champion(name)
    for other in ("absent", "it's", name[:-1] + "%", "'\""):
        with pytest.raises(InputError, match="there is no model"):
            read_champion(other)
