import itertools

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from tests.support import TEXT, learner_for, planted_text, predictor_of, prepared, trained
from trainshed.evaluation.metrics import METRICS
from trainshed.evaluation.overlap import sentence_counts
from trainshed.kinds.text.corpus import rows_of
from trainshed.models.transformer import beam, loss
from trainshed.models.transformer.batches import Batcher, pairs_of, tokens_that_fit
from trainshed.models.transformer.network import Dropouts, Transformer, drop
from trainshed.models.transformer.pairs import surprises
from trainshed.models.transformer.shape import Layout, Search
from trainshed.runtime.columns.frames import from_frame
from trainshed.runtime.errors import InputError

NEW = planted_text(100, seed=9)
LAYOUTS = [
    {},
    {"preprocess": "n", "postprocess": "da", "postprocess_top": "n", "activation": "swish", "tied": "none"},
    {
        "decoder_depth": 3,
        "tied_layers": [1, 1, 3],
        "postprocess_embeddings": "nd",
        "decoder_ffn_dim": 8,
        "tied": "source",
    },
    {"decoder": "ssru", "activation": "gelu", "tied": "target"},
]


def random_network(pieces=200, **layout):
    torch.manual_seed(0)
    sizes = {"embedding_dim": 16, "ffn_dim": 24, "encoder_depth": 2, "decoder_depth": 2, "tied": "all"}
    return Transformer.random(Layout(**sizes | layout), [pieces] * 2, Dropouts(), False).eval()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return prepared(tmp_path_factory.mktemp("text"), planted_text(), **TEXT)


@pytest.fixture(scope="module")
def learner(data, tmp_path_factory):
    return trained("transformer", data, tmp_path_factory.mktemp("run"), epochs=10, learning_rate=0.01)[0]


@pytest.fixture(scope="module", params=[False, True], ids=["torch", "ctranslate2"])
def predictor(learner, tmp_path_factory, request):
    learner.model = learner.model.model_copy(update={"ctranslate2": request.param})
    return predictor_of("transformer", learner, tmp_path_factory.mktemp("export") / "model")


def test_it_learns_to_translate_and_scores_as_the_trainer_did(predictor, learner):
    assert (predictor.predict(NEW).translation == NEW.target).mean() > 0.9
    expected = surprises(learner.average, *learner.tokenizer.pairs(NEW.source.tolist(), NEW.target.tolist()))
    np.testing.assert_allclose(predictor.scores(from_frame(NEW)), expected, atol=1e-4)


def test_each_line_gets_one_however_long_or_empty(predictor):
    lines = ["", NEW.source[0], "   ", None, " ".join(NEW.source) * 2, "x" * 600]
    found = predictor.predict(lines).translation
    assert found[[0, 2, 3]].tolist() == [""] * 3 and found[1][:3] == NEW.target[0][:3] and len(found) == 6 and found[4]
    assert predictor.predict([]).empty and predictor.predict_records([{"source": lines[1]}]) == [
        {"translation": found[1]}
    ]


def test_n_best_lists_distinct_translations_best_first(predictor):
    found = predictor.predict(NEW[:2], {"top": 3})
    assert (found.row.tolist(), found["rank"].tolist()) == ([0, 0, 0, 1, 1, 1], [1, 2, 3] * 2)
    assert found.translation[:3].nunique() > 1 and found.score[:3].is_monotonic_decreasing
    # CTranslate2 shares the unknown piece's probability out among the others.
    best = from_frame(NEW[:1].assign(target=found.translation[0]))
    assert -found.log_probability[0] == pytest.approx(predictor.scores(best)[0], abs=0.05)


@pytest.mark.parametrize("layout", LAYOUTS[:3], ids=str)
def test_ctranslate2_gives_our_greedy_output(data, tmp_path, layout):
    learner, _ = learner_for("transformer", data, layout | {"beam_size": 1})
    for position in range(120):
        learner.step(learner.batch(0, *divmod(position, learner.steps_per_epoch)), position)
    ours = beam.translate(learner.average, learner.tokenizer.source.encode(NEW.source.tolist()), Search(beam_size=1))
    theirs = predictor_of("transformer", learner, tmp_path / "model").predict(NEW).translation
    assert (tmp_path / "model/ctranslate2").exists() and theirs.nunique() > 1
    assert (theirs == learner.tokenizer.texts([own[0].pieces for own in ours])).mean() >= 0.99


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_cached_search_scores_as_a_whole_pass_and_alike_in_any_batch(layout):
    network, sources = random_network(**layout), [[5, 6, 7, 8], [9], [3, 4]]
    network.output[1].data[0] = 2.5
    search = Search(beam_size=3, normalize=0.6, word_penalty=0.1)
    for source, found in zip(sources, beam.translate(network, sources, search), strict=True):
        assert [own.pieces for own in found] == [own.pieces for own in beam.translate(network, [source], search)[0]]
        assert len(found) == 3 and all(1 not in own.pieces and len(own.pieces) <= 3 * len(source) + 3 for own in found)
        for own in (own for own in found if len(own.pieces) < 3 * len(source) + 3):
            length = len(own.pieces) + 1
            assert own.log_probability == pytest.approx(-surprises(network, [source], [own.pieces])[0], abs=1e-4)
            assert own.score == pytest.approx((own.log_probability - 0.1 * length) / length**0.6)


def test_a_finished_hypothesis_narrows_the_beam():
    network = random_network(6)

    def plain_search(source, size):
        alive, done = [[]], []
        while alive:
            grown = [[*own, piece] for own, piece in itertools.product(alive, [0, 2, 3, 4, 5])]
            pairs = pairs_of(rows_of([source] * len(grown), grown), torch.device("cpu"))
            vectors = network.decode(pairs.previous, network.encode(pairs.sources, pairs.is_source))[:, :-1]
            logs = functional.linear(vectors, *network.output).log_softmax(2).gather(2, torch.tensor(grown)[:, :, None])
            best = [grown[at] for at in logs.sum((1, 2)).argsort(descending=True)[: size - len(done)]]
            alive = [own for own in best if own[-1] and len(own) < 3 * len(source) + 3]
            done += [[piece for piece in own if piece] for own in best if own not in alive]
        return sorted(done)

    sources = [[2, 3], [4], [5, 5, 2]]
    found = beam.translate(network, sources, Search(beam_size=4))
    assert [sorted(own.pieces for own in each) for each in found] == [plain_search(source, 4) for source in sources]
    values = torch.randn(5, 640)
    assert torch.equal(beam._best(values, 4)[1], values.topk(4).indices)


def test_the_written_out_loss_and_gradient_are_autograds(monkeypatch):
    monkeypatch.setitem(loss._LOGITS_AT_ONCE, "cpu", 1)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((600, 8), (30, 8), (30,))]
    wanted = torch.randint(30, (600,))
    ours = loss.smoothed_loss(*inputs, wanted, 0.1)
    theirs = functional.cross_entropy(functional.linear(*inputs), wanted, reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(
        [ours, *torch.autograd.grad(3 * ours, inputs)], [theirs, *torch.autograd.grad(3 * theirs, inputs)]
    )


def test_dropout_keeps_the_mean_and_follows_the_seed():
    masks = [drop(torch.ones(100_000), 0.2) for seed in (1, 1, 2) if torch.manual_seed(seed)]
    assert masks[0].mean() == pytest.approx(1, abs=0.01) and masks[0].unique().tolist() == [0, 1.25]
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])


@pytest.mark.parametrize(
    "model", [{"precision": "bf16"}, {"precision": "fp16"}, {"decoder": "ssru", "precision": "bf16"}], ids=str
)
def test_the_loss_falls_in_half_precision(data, model):
    learner, _ = learner_for("transformer", data, model | {"dropout_attention": 0.1, "warmup_updates": 0}, batch_size=8)
    losses = [float(learner.step(learner.batch(0, 0, position), position)) for position in range(25)]
    assert 0 < losses[-1] < losses[0] - 0.5


def test_guided_alignment_pulls_the_first_head(data, tmp_path):
    rows = planted_text(600).assign(alignment="3-0 0-1 1-1")
    aligned = prepared(tmp_path, rows, **TEXT, vocabulary={"files": str(data.folder / "vocab.spm")})
    learner, _ = learner_for("transformer", aligned, {"guided_alignment": 2}, learning_rate=0.01, batch_size=16)
    for update in range(90):
        learner.step(batch := learner.batch(0, *divmod(update, learner.steps_per_epoch)), update)
    learner.network.decode(batch.previous, memory := learner.network.encode(batch.sources, batch.is_source), True)
    assert batch.alignment[0, 1, :3].tolist() == [0.5, 0.5, 0] and memory.alignment[:, 0, 3].mean() > 0.7
    with pytest.raises(InputError, match="has no alignment"):
        learner_for("transformer", data, {"guided_alignment": 1})


def test_a_marian_file_is_a_starting_model(data, learner, tmp_path):
    predictor_of("transformer", learner, tmp_path / "model")
    fresh, _ = learner_for("transformer", data, seed=4)
    fresh.restore(fresh.foreign_state(tmp_path / "model/model.npz"))
    assert fresh.validate() == learner.validate()
    for model, message in (({"heads": 4}, "set model.heads"), ({"tied": "none"}, "is another model: its Wemb")):
        with pytest.raises(InputError, match=message):
            learner_for("transformer", data, model)[0].foreign_state(tmp_path / "model/model.npz")


@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(1, 12)), min_size=1, max_size=700),
    st.integers(1, 900),
    st.sampled_from(["data", "batches", "none"]),
    st.integers(5, 200),
)
def test_an_epoch_has_each_pair_once_in_batches_within_the_budget(lengths, window, shuffle, tokens):
    rows = rows_of(*([[2] * size for size in side] for side in zip(*lengths, strict=True)))
    batcher, resumed = (Batcher(rows, window, shuffle, tokens, None) for _ in range(2))
    batches = [batcher.places(1, 2, position) for position in range(batcher.steps_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    assert all(len(own) == 1 or len(own) * (rows.bag_sizes[own].max() + 1) <= tokens for own in batches)
    assert resumed.places(1, 2, len(batches) - 1).tolist() == batches[-1].tolist()


def test_a_fitted_batch_leaves_no_more_than_its_workspace_for_the_backward_pass():
    network = random_network(embedding_dim=64, ffn_dim=256).train()
    network._dropouts, kept = Dropouts(0.1, 0.1), {}
    sentences = [[2] * 19] * (tokens_that_fit(network.layout, 50) // 20)
    pairs = pairs_of(rows_of(sentences, sentences), torch.device("cpu"))
    with torch.autograd.graph.saved_tensors_hooks(lambda own: kept.setdefault(own.data_ptr(), own), lambda own: own):
        network.decode(pairs.previous, network.encode(pairs.sources, pairs.is_source))
    assert 25 << 20 < sum(own.nbytes for own in kept.values()) <= 50 << 20


def test_bleu_and_chrf_are_sacrebleus():
    ours, references = NEW.target.str.replace("tacu", "cat.").tolist(), NEW.target.tolist()
    for name, theirs in (("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)):
        found = METRICS[name].over(sentence_counts(name, ours, references), np.ones(100))(np.ones(100))
        assert found == pytest.approx(theirs(ours, [references]).score) and 50 < found < 99
