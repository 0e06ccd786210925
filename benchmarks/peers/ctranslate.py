"""CTranslate2 alone, with a beam of four. `ctranslate.py FOLDER FILE` prints the translations of the file's lines."""

import sys
from pathlib import Path

import ctranslate2
import sentencepiece


def main(folder: str, path: str) -> None:
    pieces = sentencepiece.SentencePieceProcessor(f"{folder}/vocab.spm")
    translator = ctranslate2.Translator(f"{folder}/ctranslate2", inter_threads=2, intra_threads=1)
    sources = pieces.encode(Path(path).read_text().split("\n")[:-1], out_type=str)
    for result in translator.translate_batch(sources, max_batch_size=32, beam_size=4, disable_unk=True):
        print(pieces.decode(result.hypotheses[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
