"""SentencePiece vocabularies as Marian has them: 0 ends a sentence, 1 is unknown, and nothing begins or pads one."""

import io
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.runtime.errors import InputError

END, UNKNOWN = 0, 1
Sentence = list[int]  # without its end

_JOINT, _SEPARATE = ["vocab.spm"], ["source.spm", "target.spm"]


def learn_pieces(sentences: Iterable[str], size: int) -> bytes:
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=0.9999,
            bos_id=-1,
            eos_id=END,
            unk_id=UNKNOWN,
            num_threads=16,  # the result depends on it
            minloglevel=2,
        )
    except RuntimeError as error:
        cause = (
            "is smaller than the number of characters"
            if "required_chars" in str(error)
            else f"cannot be learnt: {error}"
        )
        raise InputError(f"data.vocabulary.size: a vocabulary of {size:,} {cause}") from None
    return model.getvalue()


class Tokenizer:
    def __init__(self, models: Sequence[bytes]) -> None:
        import sentencepiece

        models = list(dict.fromkeys(models))
        processors: list[Any] = [sentencepiece.SentencePieceProcessor(model_proto=model) for model in models]
        self.source, self.target = processors[0], processors[-1]
        self.sizes = [len(self.source), len(self.target)]
        self.files = dict(zip(_JOINT if len(models) == 1 else _SEPARATE, models, strict=True))  # by their names

    @classmethod
    def of_files(cls, files: Iterable[Path]) -> "Tokenizer":
        models = []
        for file in files:
            try:
                processor = cls([model := file.read_bytes()]).source
            except (RuntimeError, ValueError):
                raise InputError(f"data.vocabulary.files: {file} is not a SentencePiece model") from None
            if not model or (processor.eos_id(), processor.unk_id()) != (END, UNKNOWN):
                raise InputError(
                    f"data.vocabulary.files: {file} should be learnt with --eos_id=0 --unk_id=1 --bos_id=-1"
                )
            models.append(model)
        return cls(models)

    @classmethod
    def read(cls, folder: Path) -> "Tokenizer":
        return cls([(folder / name).read_bytes() for name in (_JOINT if (folder / _JOINT[0]).exists() else _SEPARATE)])

    def write(self, folder: Path) -> None:
        for name, model in self.files.items():
            (folder / name).write_bytes(model)

    def pairs(self, sources: list[str], targets: list[str]) -> tuple[list[Sentence], list[Sentence]]:
        return self.source.encode(sources), self.target.encode(targets)

    def texts(self, sentences: list[Sentence]) -> list[str]:
        return [self.target.decode_ids(sentence) for sentence in sentences]


def flattened(lists: Sequence[Sequence[int]]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """All values in one run, and each list's size."""
    return np.fromiter(chain.from_iterable(lists), np.int32), np.fromiter(map(len, lists), np.int32, len(lists))


LINK_BITS = 16  # a link is the source's place, shifted by this, plus the target's
