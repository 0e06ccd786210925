"""Marian's transformer. Weights have the names and shapes of its `.npz`: a matrix is (in, out), a vector (1, n)."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainshed.models.transformer.shape import Layout

_NORM_EPSILON = 1e-6
_POOL = 1 << 23
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "swish": functional.silu,
    "gelu": functional.gelu,
}
OUTPUT_BIAS = "decoder_ff_logit_out_b"


class Dropouts(NamedTuple):
    blocks: float = 0.0
    ffn: float = 0.0
    attention: float = 0.0


@lru_cache(4)
def _masks(share: float, dtype: torch.dtype) -> Tensor:
    return ((torch.rand(_POOL, generator=torch.Generator().manual_seed(0)) >= share) / (1 - share)).to(dtype)


def drop(values: Tensor, share: float) -> Tensor:
    """On a CPU, drawing a mask would cost more than the layer, so it is cut from a pool at a random place."""
    if not share:
        return values
    if values.device.type != "cpu" or values.numel() > _POOL // 2:
        return functional.dropout(values, share)
    start = int(torch.randint(_POOL - values.numel(), ()))
    return values * _masks(share, values.dtype)[start : start + values.numel()].view(values.shape)


@lru_cache(8)
def position_signals(count: int, width: int, device: torch.device | None = None) -> Tensor:
    with torch.inference_mode(False):
        angles = torch.arange(count)[:, None] * 10_000 ** (-torch.arange(width // 2).double() / (width // 2 - 1))
        return torch.cat([angles.sin(), angles.cos()], dim=1).to(device, torch.float32)


def _attention(queries: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
    bans = queries.new_zeros(()) if mask is None else mask.to(queries.dtype).log()
    return torch.add(bans, queries @ keys.mT, alpha=queries.shape[-1] ** -0.5).softmax(dim=-1)


def embedding_names(layout: Layout) -> tuple[str, str, str]:
    """Those of the source, the target and the output."""
    source, target = ["Wemb"] * 2 if layout.tied in ("all", "source") else ["encoder_Wemb", "decoder_Wemb"]
    return source, target, target if layout.tied in ("all", "target") else "decoder_ff_logit_out_Wt"


def decoder_layers(layout: Layout) -> list[int]:
    return layout.tied_layers or list(range(1, layout.decoder_depth + 1))


def weight_shapes(layout: Layout, pieces: list[int]) -> Iterator[tuple[str, tuple[int, int], int]]:
    """Each with the number of its layer."""
    width = layout.embedding_dim

    def norm(prefix: str, operations: str, suffix: str = "") -> dict[str, tuple[int, int]]:
        return {f"{prefix}_ln_{part}{suffix}": (1, width) for part in ("scale", "bias") if "n" in operations}

    def block(prefix: str, norms: str, maps: dict[str, tuple[int, int]]) -> dict[str, tuple[int, int]]:
        shapes = {f"{prefix}_W{name}": shape for name, shape in maps.items()}
        shapes |= {f"{prefix}_b{name}": (1, shape[1]) for name, shape in maps.items() if name}
        return (
            shapes
            | norm(prefix if "" in maps else f"{prefix}_{norms}", layout.preprocess, "_pre")
            | norm(f"{prefix}_{norms}", layout.postprocess)
        )

    outer = {name: (size, width) for name, size in zip(embedding_names(layout), [*pieces, pieces[1]], strict=True)}
    yield from ((name, shape, 1) for name, shape in (outer | {OUTPUT_BIAS: (1, pieces[1])}).items())
    square = dict.fromkeys("qkvo", (width, width))
    stacks = {"encoder": range(1, layout.encoder_depth + 1), "decoder": dict.fromkeys(decoder_layers(layout))}
    for stack, layers in stacks.items():
        ends = norm(f"{stack}_emb", layout.postprocess_embeddings, "_pre") | norm(
            f"{stack}_top", layout.postprocess_top
        )
        yield from ((name, shape, 1) for name, shape in ends.items())
        inner = layout.decoder_ffn_dim or layout.ffn_dim if stack == "decoder" else layout.ffn_dim
        for layer in layers:
            prefix = f"{stack}_l{layer}"
            if stack == "decoder" and layout.decoder == "ssru":
                shapes = block(f"{prefix}_rnn", "ffn", dict.fromkeys(["", "f"], (width, width)))
            else:
                shapes = block(f"{prefix}_self", "Wo", square)
            shapes |= block(f"{prefix}_context", "Wo", square) if stack == "decoder" else {}
            shapes |= block(f"{prefix}_ffn", "ffn", {"1": (width, inner), "2": (inner, width)})
            yield from ((name, shape, layer) for name, shape in shapes.items())


@dataclass
class Memory:
    """What the decoder keeps of the source and, between steps, of its own output."""

    is_source: Tensor  # [sentences, 1, 1, source length]
    contexts: list[list[Tensor]]  # each layer's keys and values
    pasts: dict[int, list[Tensor]] = field(default_factory=dict)  # by layer, a row for each hypothesis
    length: int = 0
    alignment: Tensor | None = None  # the last layer's first head, where it is asked for

    def keep(self, sentences: Tensor | None, hypotheses: Tensor) -> None:
        self.pasts = {at: [tensor.index_select(0, hypotheses) for tensor in past] for at, past in self.pasts.items()}
        if sentences is not None:
            self.is_source = self.is_source[sentences]
            self.contexts = [[tensor[sentences] for tensor in context] for context in self.contexts]


class Transformer(nn.Module):
    def __init__(
        self, layout: Layout, weights: dict[str, Tensor], dropouts: Dropouts | None = None, branch_scale: float = 1
    ) -> None:
        super().__init__()
        self._branch_scale = branch_scale
        self.layout, self._dropouts = layout, dropouts or Dropouts()
        for name, value in weights.items():
            self.register_parameter(name, nn.Parameter(value))

    @classmethod
    def random(
        cls, layout: Layout, pieces: list[int], dropouts: Dropouts, depth_scaling: bool, branch_scale: float = 1
    ) -> "Transformer":
        weights = {}
        for name, shape, layer in weight_shapes(layout, pieces):
            if shape[0] == 1:
                weights[name] = torch.full(shape, float("ln_scale" in name))
                continue
            bound = (3 / shape[1] if name in embedding_names(layout) else 6 / sum(shape)) ** 0.5
            bound /= layer**0.5 if depth_scaling else 1
            weights[name] = torch.empty(shape).uniform_(-bound, bound)
        return cls(layout, weights, dropouts, branch_scale)

    def factor_of(self, name: str) -> float:
        """Training weighs a block's result down, as DeepNorm does. An export has that in its last weights."""
        return self._branch_scale if name.endswith(("_Wo", "_bo", "_W2", "_b2")) else 1

    def _weight(self, name: str) -> Tensor:
        return self._parameters[name]  # type: ignore[return-value]

    @property
    def output(self) -> tuple[Tensor, Tensor]:
        """[pieces, width], and the bias."""
        return self._weight(embedding_names(self.layout)[2]), self._weight(OUTPUT_BIAS)[0]

    def _map(self, values: Tensor, prefix: str, name: str) -> Tensor:
        weight, bias = self._weight(f"{prefix}_W{name}"), self._weight(f"{prefix}_b{name}")
        factor = self.factor_of(f"_W{name}")
        return torch.addmm(bias, values.flatten(0, 1), weight, beta=factor, alpha=factor).view(*values.shape[:2], -1)

    def _process(self, values: Tensor, operations: str, prefix: str, before: Tensor | None = None) -> Tensor:
        """`before` is the block's input, or None ahead of a block."""
        for operation in operations:
            if operation == "d":
                values = drop(values, self._dropouts.blocks * self.training)
            elif operation == "n":
                scale, bias = (
                    self._weight(f"{prefix}_ln_{part}{'_pre' * (before is None)}") for part in ("scale", "bias")
                )
                values = functional.layer_norm(values, values.shape[-1:], scale.view(-1), bias.view(-1), _NORM_EPSILON)
            elif before is not None:
                values = values + before
        return values

    def _heads(self, values: Tensor, prefix: str, names: str) -> list[Tensor]:
        mapped = (self._map(values, prefix, name) for name in names)
        return [tensor.unflatten(2, (self.layout.heads, -1)).transpose(1, 2) for tensor in mapped]

    def _attend(self, prefix: str, heads: list[Tensor], mask: Tensor | None, is_causal: bool = False) -> Tensor:
        share = self._dropouts.attention * self.training
        queries, keys, values = heads
        if (
            queries.device.type == "cpu" and queries.dtype != torch.float32
        ):  # there, the fused kernel is ten times as slow
            mask = torch.ones(queries.shape[2], keys.shape[2], dtype=torch.bool).tril() if is_causal else mask
            mixed = drop(_attention(queries, keys, mask), share) @ values
        else:
            mixed = functional.scaled_dot_product_attention(queries, keys, values, mask, share, is_causal)
        return self._map(mixed.transpose(1, 2).flatten(2), prefix, "o")

    def _feed_forward(self, values: Tensor, prefix: str) -> Tensor:
        inner = self._map(self._process(values, self.layout.preprocess, f"{prefix}_ffn"), prefix, "1")
        inner = drop(_ACTIVATIONS[self.layout.activation](inner), self._dropouts.ffn * self.training)
        return self._process(self._map(inner, prefix, "2"), self.layout.postprocess, f"{prefix}_ffn", values)

    def _embed(self, pieces: Tensor, stack: str, start: int = 0) -> Tensor:
        width, end = self.layout.embedding_dim, start + pieces.shape[1]
        vectors = functional.embedding(pieces, self._weight(embedding_names(self.layout)[stack == "decoder"]))
        if stack == "decoder" and not start:
            vectors[:, 0] = 0
        values = torch.add(
            position_signals(1 << end.bit_length(), width, pieces.device)[start:end], vectors, alpha=width**0.5
        )
        if pieces.device.type == "cpu" and torch.is_autocast_enabled("cpu"):  # casting at each block costs a CPU dear
            values = values.to(torch.get_autocast_dtype("cpu"))
        return self._process(values, self.layout.postprocess_embeddings, f"{stack}_emb")

    def encode(self, sources: Tensor, is_source: Tensor) -> Memory:
        layout, mask = self.layout, is_source[:, None, None]
        values = embedded = self._embed(sources, "encoder")
        for layer in range(1, layout.encoder_depth + 1):
            prefix = f"encoder_l{layer}_self"
            heads = self._heads(self._process(values, layout.preprocess, f"{prefix}_Wo"), prefix, "qkv")
            values = self._process(self._attend(prefix, heads, mask), layout.postprocess, f"{prefix}_Wo", values)
            values = self._feed_forward(values, f"encoder_l{layer}_ffn")
        values = self._process(values, layout.postprocess_top, "encoder_top", embedded)
        return Memory(
            mask, [self._heads(values, f"decoder_l{layer}_context", "kv") for layer in decoder_layers(layout)]
        )

    def _look_back(self, values: Tensor, prefix: str, past: list[Tensor]) -> Tensor:
        """Updates `past`."""
        queries, *projected = self._heads(self._process(values, self.layout.preprocess, f"{prefix}_Wo"), prefix, "qkv")
        is_first = not past
        past[:] = projected if is_first else [torch.cat(both, dim=2) for both in zip(past, projected, strict=True)]
        mixed = self._attend(prefix, [queries, *past], None, is_causal=is_first)
        return self._process(mixed, self.layout.postprocess, f"{prefix}_Wo", values)

    def _recur(self, values: Tensor, prefix: str, past: list[Tensor]) -> Tensor:
        """The SSRU: a cell keeps a gated share of itself. Updates `past`."""
        inputs = self._process(values, self.layout.preprocess, prefix)
        gates, news = self._map(inputs, prefix, "f").sigmoid(), inputs @ self._weight(f"{prefix}_W")
        cells = past[:] or [torch.zeros_like(news[:, 0])]
        for gate, new in zip(gates.unbind(1), news.unbind(1), strict=True):
            cells.append(torch.lerp(new, cells[-1], gate))
        past[:] = cells[-1:]
        return self._process(torch.stack(cells[1:], 1).relu_(), self.layout.postprocess, f"{prefix}_ffn", values)

    def decode(self, previous: Tensor, memory: Memory, with_alignment: bool = False) -> Tensor:
        """From each place's previous piece to the vector that predicts its own: all places, or one after another.

        A sentence's hypotheses are adjacent rows, and share its keys and values.
        """
        layout = self.layout
        values = embedded = self._embed(previous, "decoder", memory.length)
        memory.length += previous.shape[1]
        for at, layer in enumerate(decoder_layers(layout)):
            past, prefix = memory.pasts.setdefault(at, []), f"decoder_l{layer}_context"
            if layout.decoder == "ssru":
                values = self._recur(values, f"decoder_l{layer}_rnn", past)
            else:
                values = self._look_back(values, f"decoder_l{layer}_self", past)
            asking = self._process(values, layout.preprocess, f"{prefix}_Wo")
            heads = self._heads(asking.reshape(len(memory.is_source), -1, values.shape[2]), prefix, "q")
            heads += memory.contexts[at]
            mixed = self._attend(prefix, heads, memory.is_source).view(values.shape)
            values = self._process(mixed, layout.postprocess, f"{prefix}_Wo", values)
            values = self._feed_forward(values, f"decoder_l{layer}_ffn")
        if with_alignment:
            memory.alignment = _attention(heads[0][:, 0], heads[1][:, 0], memory.is_source[:, 0]).float()
        return self._process(values, layout.postprocess_top, "decoder_top", embedded)
