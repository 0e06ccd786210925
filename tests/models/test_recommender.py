import copy

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import ndcg_score

from tests.support import (
    EVENTS,
    assert_same_arrays,
    learner_for,
    planted_events,
    predictor_of,
    prepared,
    saved,
    trained,
)
from trainshed.models.recommender import neighbours, search
from trainshed.models.recommender.evaluation import Trial
from trainshed.models.recommender.factors import WIDTH, solve_rows
from trainshed.models.recommender.runs import Runs
from trainshed.runtime.columns.frames import from_frame
from trainshed.runtime.encoding.events import Events, attribute_ids
from trainshed.runtime.errors import InputError
from trainshed.training.checkpoints import Checkpoints
from trainshed.training.loop import fit

PADDLE = {"architecture": "paddlerec", "layers": [32, 16]}


def events_of(pairs, users):
    owners, items = np.array(pairs, np.int32).reshape(-1, 2).T
    return Events.of(owners, items, np.ones(len(items)), np.zeros(len(items), np.int8), users)


def with_tables(folder):
    users = pd.DataFrame({"user": [f"u{n}" for n in range(300)], "club": [f"c{n % 4}" for n in range(300)]})
    items = pd.DataFrame({"item": range(124), "tags": [f"g{n % 4}|h{n % 40 // 10}" for n in range(124)]})
    return {
        kind: str(saved(folder, table, f"tables/{kind}.csv")) for kind, table in (("users", users), ("items", items))
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("events")
    return prepared(folder, planted_events(), **EVENTS, **with_tables(folder), time="at")


@pytest.fixture(scope="module")
def blend(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blend")
    learner, position = trained("recommender", data, folder / "run", epochs=10)
    return learner, position, predictor_of("recommender", learner, folder / "model")


def test_it_recommends_unseen_items_of_the_users_own_kind(blend):
    _, position, predictor = blend
    events = planted_events()
    found = predictor.predict(pd.DataFrame({"User": ["u5", "u6", "u5"]}))
    assert found.columns.tolist() == ["user", "rank", "item", "score"] and found["rank"].tolist() == [*range(1, 11)] * 3
    assert (found.item % 4 == found.user.str[1:].astype(int) % 4).mean() > 0.8 and found[
        :10
    ].score.is_monotonic_decreasing
    assert (
        found.merge(events).empty and found[:10].item.is_unique and found[:10].item.tolist() == found[20:].item.tolist()
    )
    assert position.best_metrics["ndcg_at_10"] > 0.3 and position.best_metrics["rmse"] < 0.6
    everything = predictor.predict(pd.DataFrame({"user": ["u5"]}), {"top": 500})
    assert set(everything.item) == set(range(124)) - set(events.item[events.user == "u5"])
    with pytest.raises(InputError, match="top: should be"):
        predictor.predict(found[["user"]], {"top": 0})


def test_an_unknown_user_gets_results_from_attributes_or_else_from_popularity(blend):
    predictor, counts = blend[2], planted_events()[:5400].drop_duplicates(["user", "item"]).item.value_counts()
    found = pd.DataFrame(predictor.predict_records([{"user": "new", "club": "c2"}, {"user": "newer"}, {"user": None}]))
    assert (found.item[:10] % 4 == 2).mean() > 0.7
    assert counts[found.item[10:20]].tolist() == counts[found.item[20:]].tolist() == counts[:10].tolist()
    pairs = pd.DataFrame({"user": ["new", "new", "u1"], "item": [1, 39, "no such item"], "club": ["c1", None, None]})
    ratings = predictor.predict(pairs).prediction
    assert ratings.between(1, 5).all() and ratings[0] > ratings[1] + 1


@pytest.mark.parametrize("model", [{}, PADDLE, {**PADDLE, "only": "recall"}, {**PADDLE, "only": "rank"}], ids=str)
def test_the_export_scores_pairs_as_the_trainer_did_and_recommends(data, tmp_path, model):
    learner, position = trained("recommender", data, tmp_path / "run", model, epochs=5, learning_rate=0.01)
    predictor, rows = (
        predictor_of("recommender", learner, tmp_path / "model"),
        planted_events()[-len(data.rows("test")) :],
    )
    assert position.best_metrics["rmse"] < 0.7
    np.testing.assert_allclose(predictor.scores(from_frame(rows)), learner.scores("test"), atol=1e-5)
    assert predictor.predict(rows).index.equals(rows.index) and predictor.predict(rows[:0]).columns.tolist() == [
        "prediction"
    ]
    assert len(predictor.predict(rows[["user"]][:7])) == 70 and predictor.predict(rows[["user"]][:0]).empty


def test_events_without_labels_or_tables_are_enough(tmp_path):
    data = prepared(tmp_path, planted_events().drop(columns="y"), **EVENTS, label=None)
    learner, position = trained("recommender", data, tmp_path / "run")
    scores = predictor_of("recommender", learner, tmp_path / "model").scores(
        from_frame(pd.DataFrame({"user": "u1", "item": range(120)}))
    )
    assert set(position.best_metrics) == {"ndcg_at_10", "recall_at_10"} and position.best_metrics["ndcg_at_10"] > 0.2
    assert scores[1::4].mean() > scores[0::4].mean() + 0.5


def test_a_large_catalogue_goes_through_cosines_and_faiss(tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "_MOST_FOR_EASE", 10)
    for name, value in (("MOST_SCANNED", 10), ("_CLUSTER_ITEMS", 40), ("_PROBED_SHARE", 0.5)):
        monkeypatch.setattr(search, name, value)
    learner, position = trained("recommender", prepared(tmp_path, planted_events(), **EVENTS), tmp_path / "run")
    predictor = predictor_of("recommender", learner, tmp_path / "model")
    assert "index" in predictor.weights and position.best_metrics["ndcg_at_10"] > 0.25
    assert predictor.predict(pd.DataFrame({"user": ["u1"]}), {"top": 90}).item.nunique() == 90


@pytest.mark.parametrize("model", [{}, PADDLE], ids=str)
def test_a_run_killed_in_its_first_stage_ends_as_an_unbroken_one(data, tmp_path, model):
    options = {"epochs": 2, "checkpoint": {"every": "7 updates"}}

    def die(metrics, update):
        if update > 20:
            assert "recall/train_loss" in metrics
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(*learner_for("recommender", data, model, **options), Checkpoints(tmp_path / "broken", 2), die)
    assert_same_arrays(
        *(trained("recommender", data, tmp_path / run, model, **options)[0].state() for run in ("broken", "whole"))
    )


def test_a_warm_start_keeps_each_vector_and_learns_new_users_and_items(data, tmp_path):
    parent, _ = trained("recommender", data, tmp_path / "run", PADDLE, epochs=1)
    later = planted_events(day=1, users=range(200, 400), items=range(60, 200))
    grown = prepared(tmp_path, later, data.folder, **EVENTS, **with_tables(tmp_path), time="at")
    child, _ = learner_for("recommender", grown, PADDLE, seed=3)
    child.restore(parent.state())
    known = from_frame(planted_events()[:500])
    before, now = (predictor_of("recommender", one, tmp_path / name) for name, one in (("a", parent), ("b", child)))
    np.testing.assert_allclose(now.scores(known), before.scores(known), atol=1e-6)
    assert (
        len(child.table) > len(parent.table) + 150
        and now.predict(pd.DataFrame({"user": ["u399"]}), {"top": 150}).item.max() > 150
    )


@pytest.mark.parametrize("stage", ["recall", "rank"])
def test_paddlerecs_models_and_lazy_adam_match_a_plain_implementation(data, stage):
    learner, _ = learner_for("recommender", data, {"architecture": "paddlerec", "only": stage, "precision": "fp32"})
    catalogue, starts, network = learner.setting.catalogue, learner._inputs.starts, copy.deepcopy(learner.network)
    table = torch.nn.Embedding.from_pretrained(learner.table.clone(), freeze=False, sparse=True)
    optimizers = (
        torch.optim.SparseAdam(table.parameters(), 1e-3, eps=1e-12),
        torch.optim.Adam(network.parameters(), 1e-3),
    )

    def fields(kind, number, first_id, first_attribute):
        ids, _, slots = attribute_ids(kind.rows[np.array([number])])
        slots = [[number + first_id], *(ids[slots == slot] + first_attribute for slot in range(kind.field_count))]
        return torch.cat([table(torch.tensor(np.array(slot))).sum(dim=0) for slot in slots])

    def through(layers, values):
        for layer in layers:
            values = torch.relu(layer(values))
        return values

    for position in range(2):
        users, runs, places = learner._runs.batch(0, 0, position)
        left = torch.stack(
            [fields(catalogue.users, user, starts.users, starts.user_attributes) for user in users[runs]]
        )
        items = learner._runs.events.items[places]
        right = torch.stack([fields(catalogue.items, item, starts.items, starts.item_attributes) for item in items])
        if stage == "recall":
            ratings = 5 * torch.cosine_similarity(through(network.user_tower, left), through(network.item_tower, right))
        else:
            ratings = 5 * torch.sigmoid(network.output(through(network.stack, torch.cat([left, right], dim=1))))[:, 0]
        loss = (ratings - torch.from_numpy(learner._runs.events.labels[places])).square().mean()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert float(learner.step(learner.batch(0, 0, position), 0)) == pytest.approx(loss.item(), rel=1e-4)
    assert [layer.out_features for layer in next(network.children())] == [512, 256, 128, 32] and len(places) == 128
    torch.testing.assert_close(learner.table, table.weight.detach(), atol=3e-4, rtol=0)


PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(1, 30)), min_size=1, max_size=80)


@given(PAIRS, st.integers(1, 40), st.integers(1, 9))
def test_batches_hold_every_event_once_with_its_user(pairs, batch_size, length):
    runs = Runs(events := events_of(pairs, 5), batch_size, length)
    batches = [runs.batch(0, 1, position) for position in range(runs.steps_per_epoch)]
    found = [
        pair for users, owners, places in batches for pair in zip(users[owners], events.items[places], strict=True)
    ]
    assert sorted(found) == sorted(set(pairs))


@given(PAIRS, st.integers(1, 35))
def test_the_search_finds_the_best_unseen_items(pairs, count):
    vectors, queries = (np.random.default_rng(size).normal(size=(size, 3)).astype(np.float32) for size in (31, 5))
    found = search.Search(vectors, np.arange(1, 31)).best(queries, events_of(pairs, 5), count)
    for user in range(5):
        best = [item for item in np.argsort(-vectors @ queries[user]) if item and (user, item) not in pairs]
        assert found[user].tolist() == (best + [0] * count)[:count]


@given(PAIRS)
def test_ndcg_is_that_of_scikit_learn(pairs):
    users = np.unique([user for user, _ in pairs])
    truth, scores = np.zeros((5, 31)), np.random.default_rng(0).random((5, 31)) * (np.arange(31) > 0)
    truth[*np.transpose(pairs)] = 1
    metrics = Trial(users, events_of(pairs, 5).of_users(users)).metrics(np.argsort(-scores[users])[:, :10])
    assert metrics["ndcg_at_10"] == pytest.approx(ndcg_score(truth[users], scores[users], k=10))


def test_the_sources_follow_their_formulas(monkeypatch):
    random = np.random.default_rng(0)
    met = (random.random((40, 12)) < np.linspace(0, 0.9, 40)[:, None]).astype(np.float32)
    ease = neighbours.fit_neighbours(sparse.csr_array(met), 12, 5.0).toarray()
    np.testing.assert_allclose(
        ease[1:, 0], np.linalg.solve(met[:, 1:].T @ met[:, 1:] + 5 * np.eye(11), met[:, 1:].T @ met[:, 0]), atol=1e-4
    )
    monkeypatch.setattr(neighbours, "_MOST_FOR_EASE", 0)
    cosines = met.T @ met / (np.sqrt(np.outer(met.sum(0), met.sum(0))) + 10) * (1 - np.eye(12))
    found = neighbours.fit_neighbours(sparse.csr_array(met), 3, 5.0).toarray()
    np.testing.assert_allclose(np.sort(found)[:, -4:], np.sort(cosines)[:, -4:] * [0, 1, 1, 1], atol=1e-6)

    ratings, items = (
        met * random.normal(size=met.shape).astype(np.float32),
        random.normal(size=(12, WIDTH + 1)).astype(np.float32),
    )
    for user, solved in enumerate(solve_rows(sparse.csr_array(ratings), items)):
        terms = np.column_stack([items[:, :-1], np.ones(12)]) * met[user, :, None]
        normal = terms.T @ terms + np.diag([12] * WIDTH + [4])
        np.testing.assert_allclose(solved, np.linalg.solve(normal, terms.T @ (ratings[user] - items[:, -1])), atol=1e-4)
