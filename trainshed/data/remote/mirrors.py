"""Where each remote source's copy lives, and bringing it up to date."""

import glob
import logging
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

from trainshed.data.places import SqlSource, is_url
from trainshed.home import Home
from trainshed.runtime.errors import InputError
from trainshed.runtime.storage import fingerprint

log = logging.getLogger(__name__)

Secrets = Mapping[str, str]  # by the names of environment variables

_EXTRAS = {"boto3": "s3", "psycopg": "postgres"}


def mirror_of(source: str | SqlSource) -> Path:
    return Home.current().cache("mirrors") / fingerprint(source)


def local_pattern(source: str | SqlSource) -> str:
    if isinstance(source, SqlSource):
        return str(mirror_of(source))
    if not is_url(source):
        return source
    if source.startswith("s3://"):
        key = source.removeprefix("s3://").partition("/")[2]
        return f"{glob.escape(str(mirror_of(source))) if glob.has_magic(key) else mirror_of(source)}/{key}"
    name = PurePosixPath(unquote(urlsplit(source).path)).name.lstrip(".")
    return str(mirror_of(source) / (name or "download"))


def is_remote(source: str | SqlSource) -> bool:
    return isinstance(source, SqlSource) or is_url(source)


def fetch(sources: Iterable[str | SqlSource], secrets: Secrets) -> None:
    for source in filter(is_remote, dict.fromkeys(sources)):
        kind = "sql" if isinstance(source, SqlSource) else "s3" if source.startswith("s3:") else "http"
        with Home.current().lock(f"mirror-{mirror_of(source).name}"):
            mirror_of(source).mkdir(parents=True, exist_ok=True)
            try:
                news = import_module(f"trainshed.data.remote.{kind}").update(source, secrets)
            except ModuleNotFoundError as error:
                if error.name not in _EXTRAS:
                    raise
                raise InputError(f"{source} needs Trainshed's `{_EXTRAS[error.name]}` extra") from None
        log.info("Fetched %s from %s", news, source)
