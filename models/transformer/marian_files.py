"""Logs, validation output and models during training, in Marian's formats, for the tools that read those."""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from trainshed.data.writers import n_best_line
from trainshed.models.transformer.learner import TransformerLearner
from trainshed.models.transformer.npz import write_npz
from trainshed.runtime.storage import link_or_copy, publishing
from trainshed.training.checkpoints import Position
from trainshed.training.learner import Watcher
from trainshed.user_files import replacing

METRIC_NAMES = {"bleu": "bleu-detok", "chrf": "chrf", "cross_entropy": "ce-mean-words"}


class MarianWatcher(Watcher):
    def __init__(self, learner: TransformerLearner, folder: Path) -> None:
        self._learner, self._files = learner, learner.model.marian
        self._own_folder = Path(self._files.folder) if self._files.folder else None
        self._folders = [folder / "marian", *filter(None, [self._own_folder])]
        self._since = time.perf_counter()
        for destination in self._folders:
            destination.mkdir(parents=True, exist_ok=True)

    def _log(self, line: str, *names: str) -> None:
        now = datetime.now(ZoneInfo(self._files.time_zone) if self._files.time_zone else None)
        for path in {folder / name for folder in self._folders for name in names}:
            with path.open("a", encoding="utf-8") as stream:
                stream.write(f"[{now:%Y-%m-%d %H:%M:%S}] {line}\n")

    def _epoch(self, position: Position) -> str:
        return f"{position.epoch:.3f}" if self._learner.settings.epoch_size else str(position.pass_number + 1)

    def reported(self, position: Position, loss: float) -> None:
        learner, (seconds, self._since) = self._learner, (time.perf_counter() - self._since, time.perf_counter())
        counts = f" * {position.loss_tokens:,} @ {learner.last_tokens:,} after {position.tokens:,}"
        fields = [
            f"Ep. {self._epoch(position)}",
            f"Up. {position.updates}",
            f"Sen. {(position.examples - 1) % learner.sentences + 1:,}",
            f"Cost {loss:.8f}{counts * self._files.label_counts}",
            f"Time {seconds:.2f}s",
            f"{position.loss_tokens / seconds:.2f} words/s",
            f"gNorm {learner.norms.mean_norm if learner.norms else 0:.4f}",
            *[f"L.r. {learner.learning_rate:.4e}"] * self._files.learning_rate,
        ]
        self._log(" : ".join(fields), self._files.log)

    def validated(self, position: Position, metrics: dict[str, float]) -> None:
        files = self._files
        for name, value in metrics.items():
            stalls, best = position.stalls[name], position.records.get(name, value)
            verdict = f"stalled {stalls} times (last best: {best:.6g})" if stalls else "new best"
            line = f"[valid] Ep. {self._epoch(position)} : Up. {position.updates} : {METRIC_NAMES[name]} : {value:.6g}"
            self._log(f"{line} : {verdict}", files.log, files.valid_log)
            if files.keep_best and not stalls:
                self._write(f"{files.model}.best-{METRIC_NAMES[name]}.npz", self._save_model)
        if (file := files.translations) and self._learner.beams:
            counts = {"E": position.pass_number + 1, "B": position.updates, "U": position.updates, "T": position.tokens}
            for mark, count in counts.items():
                file = file.replace(f"{{{mark}}}", str(count))
            self._write(file, self._save_translations)
        self._since = time.perf_counter()

    def saved(self, position: Position) -> None:
        if not self._files.overwrite:
            self._write(f"{self._files.model.removesuffix('.npz')}.iter{position.updates}.npz", self._save_model)
        self.finished()

    def finished(self) -> None:
        if self._own_folder:
            self._write(self._files.model, self._save_model)
            vocabularies = self._learner.tokenizer.files
            for name, content in vocabularies.items():
                path = self._own_folder / name
                # The recipe may read this very file, also for the other language.
                if not (path.is_file() and path.read_bytes() in vocabularies.values()):
                    with replacing(path) as draft:
                        draft.write_bytes(content)

    def _write(self, name: str, write: Callable[[Path], None]) -> None:
        """Models, being large, go to the user's folder alone if there is one."""
        with (replacing if self._own_folder else publishing)(first := self._folders[-1] / name) as draft:
            write(draft)
        if self._own_folder and not name.endswith(".npz"):
            link_or_copy(first, self._folders[0] / name)

    def _save_model(self, path: Path) -> None:
        write_npz(self._learner.weights(), self._learner.blueprint, path)

    def _save_translations(self, path: Path) -> None:
        decode, beams = self._learner.tokenizer.target.decode_ids, self._learner.beams
        if self._files.n_best:
            lines = [
                n_best_line(row, decode(hypothesis.pieces), hypothesis.log_probability, hypothesis.score)
                for row, beam in enumerate(beams)
                for hypothesis in beam
            ]
        else:
            lines = [decode(beam[0].pieces) for beam in beams]
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
