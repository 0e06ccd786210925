from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainshed.data.files import Split
from trainshed.data.prepare.prepared import Prepared
from trainshed.evaluation.metrics import METRICS
from trainshed.evaluation.overlap import sentence_counts
from trainshed.models.transformer.batches import Batcher, lists_of, pairs_of, tokens_that_fit
from trainshed.models.transformer.beam import Hypothesis, translate
from trainshed.models.transformer.loss import alignment_loss, smoothed_loss
from trainshed.models.transformer.network import Dropouts, Transformer
from trainshed.models.transformer.npz import NPZ_FILE, read_npz, updates_so_far, write_ctranslate2, write_npz
from trainshed.models.transformer.pairs import Pairs, surprises
from trainshed.models.transformer.settings import TransformerSettings
from trainshed.models.transformer.shape import CTRANSLATE2_FOLDER, Blueprint, Layout, Search
from trainshed.runtime.arrays import save_arrays
from trainshed.runtime.columns.notation import Floats
from trainshed.runtime.encoding.tokenizer import Sentence, Tokenizer
from trainshed.runtime.errors import InputError
from trainshed.runtime.predictor import WEIGHTS_FILE
from trainshed.training.learner import Batch, PipelineLearner, State, tokens_in
from trainshed.training.settings import Period, TrainSettings
from trainshed.training.torch.table import TablePlan
from trainshed.training.torch.trainer import GradientTrainer

_MOST_UPDATES_PER_VALIDATION = 5_000
_LEAST_UPDATES_PER_VALIDATION = 100


class TransformerLearner(GradientTrainer, PipelineLearner):
    network: Transformer
    average: Transformer
    is_mostly_products = tracks_norms = True

    def __init__(self, data: Prepared, settings: TrainSettings, model: TransformerSettings) -> None:
        self.data, self.settings, self.model = data, settings, model
        self.target, self.tokenizer, self._rows = (
            data.encoder.features.target,
            Tokenizer.read(data.folder),
            data.rows("train"),
        )
        if model.guided_alignment and not self._rows.bag_sizes[:, 2].any():
            raise InputError("model.guided_alignment: the training data has no alignment")
        if model.ctranslate2 and not find_spec("ctranslate2"):
            raise InputError("model.ctranslate2: it is not installed; install Trainshed's `ctranslate2` extra")
        tied = model.tied or ("all" if len(self.tokenizer.files) == 1 else "target")
        layout = Layout(**model.model_dump(include=set(Layout.model_fields)) | {"tied": tied})
        search = Search(**model.model_dump(include=set(Search.model_fields)))
        self.blueprint = Blueprint(
            layout=layout, search=search, pieces=self.tokenizer.sizes, max_length=data.contents.max_length
        )
        dropouts = Dropouts(model.dropout, model.dropout_ffn, model.dropout_attention)
        self.start(
            settings.model_copy(
                update={
                    "learning_rate": settings.learning_rate
                    or min(0.01 / model.branch_scale, 0.04) / layout.embedding_dim**0.5
                }
            ),
            model,
            lambda: Transformer.random(layout, self.tokenizer.sizes, dropouts, model.depth_scaling, model.branch_scale),
            TablePlan(),
        )
        self.sentences, self.last_tokens = len(self._rows), 0
        default_tokens = int(
            np.clip(2 ** np.round(np.log2(8 * (self.sentences + data.contents.earlier_rows) ** 0.5)), 256, 8_192)
        )
        tokens = (
            tokens_that_fit(layout, model.workspace_mb) if model.workspace_mb else model.batch_tokens or default_tokens
        )
        self._batcher = Batcher(self._rows, model.window, model.shuffle, tokens, settings.batch_size)
        self.steps_per_epoch = self._batcher.steps_per_epoch
        self.stopping_metric = METRICS[settings.early_stopping.metric or model.default_metric()]
        # On a small corpus an epoch is over before BLEU has left zero.
        epochs = -(-_LEAST_UPDATES_PER_VALIDATION // self.steps_per_epoch)
        is_long = self.steps_per_epoch > _MOST_UPDATES_PER_VALIDATION and not settings.epoch_size
        self.default_validation_period = Period(
            *((_MOST_UPDATES_PER_VALIDATION, "batch") if is_long else (epochs, "epoch"))
        )
        self.default_epochs, self.default_patience, self.stops_on_relapse = 40 * epochs, 5, False
        self.beams: list[list[Hypothesis]] = []  # of the last validation

    def batch(self, seed: int, epoch: int, position: int) -> Pairs:
        rows = self._rows[self._batcher.places(seed, epoch, position)]
        return pairs_of(rows, self.device, self.model.guided_alignment > 0)

    def loss(self, batch: Pairs, looked_up: Tensor) -> Tensor:
        memory = self.network.encode(batch.sources, batch.is_source)
        vectors = self.network.decode(batch.previous, memory, batch.alignment is not None).flatten(0, 1)
        vectors = vectors.index_select(0, batch.places) if batch.tokens < len(vectors) else vectors
        loss = smoothed_loss(vectors, *self.network.output, batch.wanted, self.model.label_smoothing)
        if batch.alignment is not None and memory.alignment is not None:
            loss = loss + self.model.guided_alignment * alignment_loss(memory.alignment, batch.alignment)
        return loss / batch.tokens

    def step(self, batch: Batch, seed: int) -> Tensor | float:
        self.last_tokens = tokens_in(batch)
        return super().step(batch, seed)

    def _sentences(self, split: Split, most: int) -> list[list[Sentence]]:
        """This worker's share of the sources and of the targets."""
        rows = self.data.rows(split)
        lists = (lists_of(rows[self.process_group.share(len(rows))], field) for field in (0, 1))
        return [
            [sentence[: most - 1].tolist() for sentence in np.split(pieces, np.cumsum(sizes))[:-1]]
            for pieces, sizes in lists
        ]

    @cached_property
    def _validated(self) -> tuple[list[Sentence], list[Sentence], list[str]]:
        sources, targets = self._sentences("valid", self.model.valid_max_length)
        return sources, targets, self.tokenizer.texts(targets)

    def validate(self) -> dict[str, float]:
        (sources, targets, references), model = self._validated, self.model
        sums: dict[str, Floats] = {}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            is_decoding = set(model.valid_metrics) != {"cross_entropy"} or model.marian.translations
            beams = (
                translate(self.average, sources, self.blueprint.search, model.valid_batch_size) if is_decoding else []
            )
            translations = self.tokenizer.texts([beam[0].pieces for beam in beams])
            for name in model.valid_metrics if sources else []:
                if name == "cross_entropy":
                    total = surprises(self.average, sources, targets, model.valid_batch_size).sum()
                    sums[name] = np.array([total, sum(map(len, targets)) + len(targets)])
                else:
                    sums[name] = sentence_counts(name, translations, references).sum(axis=0)
        if model.marian.translations:
            self.beams = [
                list(map(Hypothesis._make, beam))
                for workers_beams in self.process_group.values(beams)
                for beam in workers_beams
            ]
        everyones = [
            entry
            for entry in self.process_group.values({name: entry.tolist() for name, entry in sums.items()})
            if entry
        ]
        ones = np.ones(len(everyones))
        return {
            name: METRICS[name].over(np.array([everyone[name] for everyone in everyones]), ones)(ones)
            for name in model.valid_metrics
        }

    def scores(self, split: Split) -> Floats:
        return self.process_group.joined(surprises(self.average, *self._sentences(split, self.blueprint.max_length)))  # type: ignore[arg-type]

    def restore(self, state: State) -> None:
        self.restore_into(state, slice(0))

    def foreign_state(self, file: Path) -> State:
        weights = {name: array / self.average.factor_of(name) for name, array in read_npz(file, self.blueprint).items()}
        state = self.state() | {f"{kind}.{name}": weights[name] for kind in ("network", "average") for name in weights}
        # As in Marian, the schedule goes on for the model that is being trained, and starts anew for a pretrained one.
        files = self.model.marian
        is_continued = files.folder and file == Path(files.folder, files.model)
        return state | {"updates": np.array(updates_so_far(file) if is_continued else 0)}

    def weights(self) -> State:
        return {
            name: (value * self.average.factor_of(name)).cpu().numpy()
            for name, value in self.average.state_dict().items()
        }

    def export(self, folder: Path) -> None:
        weights, wanted = self.weights(), self.model.ctranslate2
        for part in (self.data.encoder, self.tokenizer, self.blueprint):
            part.write(folder)
        save_arrays(weights, folder / WEIGHTS_FILE)
        write_npz(weights, self.blueprint, folder / NPZ_FILE)
        if wanted or (wanted is None and find_spec("ctranslate2") and not self.model.ctranslate2_lacks()):
            write_ctranslate2(weights, self.blueprint, self.tokenizer, folder / CTRANSLATE2_FOLDER)


make_learner = TransformerLearner
