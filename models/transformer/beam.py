"""Marian's beam search, for many sentences at once. Each finished hypothesis narrows its sentence's beam."""

from typing import NamedTuple

import torch

from trainshed.models.transformer.network import Transformer
from trainshed.models.transformer.pairs import by_length, padded
from trainshed.models.transformer.shape import Search
from trainshed.runtime.encoding.tokenizer import END, UNKNOWN, Sentence, flattened

LENGTH_FACTOR = 3  # a translation is at most so many times as long as its source, both with their ends
_BLOCK = 64


class Hypothesis(NamedTuple):
    score: float
    log_probability: float
    pieces: Sentence


def translate(network: Transformer, sources: list[Sentence], search: Search, most: int = 128) -> list[list[Hypothesis]]:
    """Best first."""
    found: list[list[Hypothesis]] = [[] for _ in sources]
    for rows in by_length(list(map(len, sources)), most):
        for row, beam in zip(rows, _search(network, [sources[row] for row in rows], search), strict=True):
            found[row] = sorted(beam, key=lambda hypothesis: -hypothesis.score)
    return found


def _best(values: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`topk` of each row, which is slow on a CPU: the best values all lie in the blocks with the best maxima."""
    if values.shape[1] % _BLOCK or values.shape[1] <= count * _BLOCK:
        return values.topk(count)
    blocks = values.unflatten(1, (-1, _BLOCK)).amax(2).topk(count).indices
    places = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK, device=values.device)).flatten(1)
    best, among = values.gather(1, places).topk(count)
    return best, places.gather(1, among)


@torch.inference_mode()
def _search(network: Transformer, sources: list[Sentence], search: Search) -> list[list[Hypothesis]]:
    weight, bias = network.output
    device, size, spare = bias.device, min(search.beam_size, len(bias) - 1), -len(bias) % _BLOCK
    weight, bias = (
        torch.nn.functional.pad(weight, (0, 0, 0, spare)),
        torch.nn.functional.pad(bias, (0, spare), value=-1e9),
    )
    table, is_source = (torch.from_numpy(array).to(device) for array in padded(*flattened(sources)))
    memory, limits = network.encode(table, is_source), LENGTH_FACTOR * is_source.sum(1)
    finished: list[list[Hypothesis]] = [[] for _ in sources]
    sentences, widths = torch.arange(len(sources), device=device), torch.full_like(limits, size)
    totals, outputs = torch.zeros(len(sources), 1, device=device), table.new_zeros(len(sources), 1, 1)
    while len(sentences):
        count, hypotheses, length = outputs.shape
        vectors = network.decode(outputs[:, :, -1].reshape(-1, 1), memory)[:, 0]
        chances = torch.addmm(bias, vectors, weight.T).float().log_softmax(1)
        chances[:, UNKNOWN] = -torch.inf
        chances, pieces = _best(chances, size)
        totals, chosen = (chances + totals.view(-1, 1)).view(count, -1).topk(size)
        pieces, parents = pieces.view(count, -1).gather(1, chosen), chosen // size
        outputs = torch.cat([outputs.gather(1, parents[:, :, None].expand(-1, -1, length)), pieces[:, :, None]], 2)
        is_in_beam = torch.arange(size, device=device) < widths[:, None]
        is_done = is_in_beam & ((pieces == END) | (limits <= length)[:, None])
        owners = sentences[is_done.nonzero()[:, 0]].tolist()
        for owner, total, output in zip(owners, totals[is_done].tolist(), outputs[is_done].tolist(), strict=True):
            score = (total - search.word_penalty * length) / length**search.normalize
            finished[owner].append(Hypothesis(score, total, output[1 : length + (output[-1] != END)]))
        totals, widths = totals.masked_fill(is_done | ~is_in_beam, -torch.inf), widths - is_done.sum(1)
        parents += hypotheses * torch.arange(count, device=device)[:, None]
        going = widths.nonzero()[:, 0]
        memory.keep(going if len(going) < count else None, parents[going].flatten())
        sentences, widths, limits, totals, outputs = (
            tensor[going] for tensor in (sentences, widths, limits, totals, outputs)
        )
    return finished
