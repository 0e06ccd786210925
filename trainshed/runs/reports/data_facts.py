"""What a run made of its data and what it did not use, in the same words for its log and its report."""

import logging
from pathlib import Path

from trainshed.data.files import passed_over
from trainshed.data.mends.mending import gone_columns
from trainshed.data.prepare.prepared import Prepared
from trainshed.data.source import Source
from trainshed.kinds.registry import kind_of
from trainshed.runs.inputs import RunInputs
from trainshed.runs.reports.markdown import escape
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.errors import by_reason, listing

log = logging.getLogger(__name__)

Facts = dict[str, str]
_GONE = "has gone from the newest files"
_MOST_FAULTS = 15


def data_facts(data: Prepared, inputs: RunInputs) -> Facts:
    contents, features, kind = data.contents, data.encoder.features, kind_of(data.encoder.features)
    facts = {
        "Rows": f"{contents.sizes}; task: {kind.evaluation.goal(features).name}",
        **{role.replace("_", "-").capitalize(): listing(columns, 40) for role, columns in features.roles.items()},
        **kind.preparation.facts(data),
        "Also read as ids": listing(features.exact),
        "Written as": _notations(data.encoder),
        "Gives away the label": listing(contents.giveaways),
        "Left out": by_reason(contents.unused_columns | dict.fromkeys(gone_columns(inputs.sources), _GONE)),
        "Passed over": "; ".join(f"{what}: {count:,}" for what, count in _passed_over(data, inputs).items() if count),
        **mends_made(inputs.sources),
    }
    return {name: value for name, value in facts.items() if value}


def mends_made(sources: list[Source]) -> Facts:
    changes: dict[str, list[str]] = {}
    faults: list[str] = []
    for name, manifest in ((Path(source.path).name, source.manifest) for source in sources if source.mends):
        for change in [
            *(f"{written} is read as {column}" for written, column in manifest.renamed.items()),
            *(f"{column} is missing" for column in manifest.added),
        ]:
            changes.setdefault(change, []).append(name)
        faults += [f"{name}, {fault}" for fault in manifest.faults]
    facts = {
        "Columns that differ": "; ".join(f"{change} in {listing(names, 3)}" for change, names in changes.items()),
        "Rows left out": ". ".join(faults[-_MOST_FAULTS:]),
    }
    return {name: value for name, value in facts.items() if value}


def _passed_over(data: Prepared, inputs: RunInputs) -> dict[str, int]:
    read, digests = {source.path for source in inputs.sources}, {source.digest for source in inputs.sources}
    copies = [Path(file.path).name for file in inputs.listing.files if file.digest in digests and file.path not in read]
    not_read = passed_over(inputs.recipe.data.places)
    return data.contents.passed_over | not_read | {f"copies of another file ({listing(copies, 3)})": len(copies)}


def _notations(encoder: Encoder) -> str:
    found = [f"{name} ({shown})" for name, notation in encoder.features.notation.items() if (shown := str(notation))]
    return listing(found + [f"{name} ({word} for a gap)" for name, word in encoder.gap_words.items()], 40)


def log_facts(facts: Facts) -> None:
    for name, value in facts.items():
        log.info("%s: %s", name, value)


def facts_section(facts: Facts, title: str = "Data") -> str:
    return f"### {title}\n\n" + "\n".join(f"- **{name}:** {escape(value)}" for name, value in facts.items() if value)
