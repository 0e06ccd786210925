"""What a run made of its data and what it did not use, in the same words for its log and its report."""

import logging
from collections.abc import Mapping
from pathlib import Path

from trainshed.data.files import passed_over
from trainshed.data.prepare.prepared import Prepared
from trainshed.runs.inputs import Intake
from trainshed.runs.reports.markdown import escape
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.events import KINDS, Entities
from trainshed.runtime.errors import listing

log = logging.getLogger(__name__)

Facts = dict[str, str]


def data_facts(data: Prepared, intake: Intake) -> Facts:
    contents, features = data.contents, data.encoder.features
    facts = {"Rows": f"{contents.sizes}; task: {features.goal}"}
    if features.target.task == "binary":
        facts["Positive class"] = features.target.classes[1]
    facts |= {role.replace("_", "-").capitalize(): listing(columns, 40) for role, columns in features.roles.items()}
    facts |= {
        "Vocabulary": " and ".join(f"{size:,}" for size in dict.fromkeys(contents.pieces))
        + " pieces" * bool(contents.pieces),
        "Also read as ids": listing(features.exact),
        "Written as": _notations(data.encoder),
        "Gives away the label": listing(contents.giveaways),
        "Left out": _by_reason(contents.unused_columns),
    }
    for kind in KINDS if features.has_events else []:
        entities = Entities.read(data.folder / kind)
        own = entities.encoder.features
        roles = [f"{name} ({role.replace('_', '-')})" for role, names in own.roles.items() for name in names]
        facts[kind.capitalize()] = f"{len(entities) - 1:,}, described by {listing(roles) or 'their events alone'}"
        facts[f"Left out of the {kind}"] = _by_reason(own.left_out)
    facts |= {
        "Pairs left out": contents.drops,
        "Passed over": "; ".join(f"{kind}: {count:,}" for kind, count in _passed_over(data, intake).items() if count),
    }
    return {name: value for name, value in facts.items() if value}


def _passed_over(data: Prepared, intake: Intake) -> dict[str, int]:
    read, digests = {own.path for own in intake.sources}, {own.digest for own in intake.sources}
    copies = [Path(own.path).name for own in intake.listing.files if own.digest in digests and own.path not in read]
    not_read = passed_over(intake.listing.recipe.data.places)
    return data.contents.passed_over | not_read | {f"copies of another file ({listing(copies, 3)})": len(copies)}


def _by_reason(reasons: Mapping[str, str]) -> str:
    """Every one is named, however many there are."""
    columns: dict[str, list[str]] = {}
    for column, reason in reasons.items():
        columns.setdefault(reason, []).append(column)
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in columns.items())


def _notations(encoder: Encoder) -> str:
    found = [f"{name} ({shown})" for name, own in encoder.features.notation.items() if (shown := str(own))]
    return listing(found + [f"{name} ({word} for a gap)" for name, word in encoder.gap_words.items()], 40)


def log_facts(facts: Facts) -> None:
    for name, value in facts.items():
        log.info("%s: %s", name, value)


def facts_section(facts: Facts, title: str = "Data") -> str:
    return f"### {title}\n\n" + "\n".join(f"- **{name}:** {escape(value)}" for name, value in facts.items() if value)
