"""What a transformer is built from and decodes with. It is stored with the model."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from trainshed.runtime.settings import Settings
from trainshed.runtime.storage import Document

Tying = Literal["all", "target", "source", "none"]
Before = Annotated[str, Field(pattern="^(d?n?|nd)$")]
After = Annotated[str, Field(pattern="^(d?(a?n?|na)|[an]d[an]?|and|nad|nda)$")]


class Layout(Settings):
    embedding_dim: int = Field(256, gt=2, multiple_of=2, description="Width of the embeddings and of each layer.")
    encoder_depth: int = Field(3, gt=0, le=100, description="Layers of the encoder.")
    decoder_depth: int = Field(3, gt=0, le=100, description="Layers of the decoder.")
    heads: int = Field(4, gt=0, description="The number of heads in each attention block.")
    ffn_dim: int = Field(1_024, gt=0, description="Width inside a feed-forward block.")
    decoder_ffn_dim: int | None = Field(None, gt=0, description="The decoder's `ffn_dim`, where it differs.")
    activation: Literal["relu", "swish", "gelu"] = Field("relu", description="`relu`, `swish` or `gelu`.")
    preprocess: Before = Field(
        "", description="The steps before each block: `d` is dropout, and `n` is layer normalisation."
    )
    postprocess: After = Field("dan", description="The steps after each block; `a` adds the block's input.")
    postprocess_embeddings: Before = Field("d", description="The steps after the embeddings.")
    postprocess_top: After = Field("", description="The steps after the last layer; pre-norm needs `n`.")
    tied: Tying | None = Field(
        None,
        description="Which embeddings are shared: `all`, `target` (with the output), `source` (with target) or `none`.",
    )
    tied_layers: list[PositiveInt] = Field([], description="For each decoder layer, whose weights it uses.")
    decoder: Literal["self-attention", "ssru"] = Field("self-attention", description="`self-attention` or `ssru`.")


class Search(Settings):
    beam_size: int = Field(4, gt=0, le=100, description="Hypotheses kept for each sentence.")
    normalize: float = Field(1.0, ge=0, description="A score is divided by the length to this power.")
    word_penalty: float = Field(0.0, description="Is taken from the score for each piece, before `normalize`.")


class Blueprint(Document):
    FILE: ClassVar[str] = "transformer.json"
    layout: Layout
    search: Search
    pieces: list[int]  # in the source's vocabulary and the target's
    max_length: int  # a longer line is translated in parts


# The layout's settings that Marian has under another name alone.
MARIAN_KEYS = {
    "dim-emb": "embedding_dim",
    "enc-depth": "encoder_depth",
    "dec-depth": "decoder_depth",
    "transformer-heads": "heads",
    "transformer-dim-ffn": "ffn_dim",
    "transformer-ffn-activation": "activation",
    "transformer-preprocess": "preprocess",
    "transformer-postprocess": "postprocess",
    "transformer-postprocess-emb": "postprocess_embeddings",
    "transformer-postprocess-top": "postprocess_top",
    "transformer-tied-layers": "tied_layers",
}
MARIAN_CONFIG = "special:model.yml"  # the array in a model that describes it
CTRANSLATE2_FOLDER = "ctranslate2"
