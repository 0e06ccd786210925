"""Markdown in which users' names and values stay text."""

import logging
import re
from collections.abc import Iterable, Sequence

import httpx
from prefect.artifacts import create_markdown_artifact

from trainshed.home import Home
from trainshed.tracking.text import storable

log = logging.getLogger(__name__)


def escape(text: str) -> str:
    """Character references, which no Markdown dialect takes for syntax, a link or a tag."""
    special = r"[\\`*\[\]<>|#~&$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
    return re.sub(special, lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name: str, markdown: str) -> None:
    """Attach the report to the Prefect run. A run that has done its work does not fail over it."""
    if Home.current().is_scratch:
        return
    try:
        create_markdown_artifact(storable(markdown, None), key=f"report-{name.lower().replace('_', '-')}")
    except httpx.HTTPError as error:
        log.warning("The report did not reach Prefect: %s", error)
