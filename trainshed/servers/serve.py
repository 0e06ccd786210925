"""`trainshed serve`: a model's champion over MLflow's `/invocations` protocol, on Starlette and uvicorn."""

import json
import logging
import os
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from trainshed.data.formats.delimited import check_width
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.runtime.encoding.empty_rows import as_records
from trainshed.runtime.errors import FileError, InputError
from trainshed.runtime.reading import ReadSettings
from trainshed.scoring import score_file
from trainshed.servers.guard import Guard
from trainshed.servers.sockets import address_of, is_loopback, listen
from trainshed.tracking.downloads import fetch_version
from trainshed.tracking.registry.versions import read_registered

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 32 << 20
_MOST_CELLS = 20_000_000
_INLINE_BYTES = 16 << 10  # scoring so little is quicker than handing it to a thread
_SECONDS_PER_POLL = 2
_PARAMETERS = {"top", "explain"}
_MOST_EXPLAINED = 1_000  # rows of a request, each of which takes milliseconds
_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")


@dataclass(frozen=True)
class Live:
    version: int
    model: ExportedModel


class Champion:
    """Follows the alias. A new version takes over only once it has loaded and answered."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.live = self._load(read_registered(name).require_champion())

    def _load(self, version: int) -> Live:
        model = ExportedModel(fetch_version(self._name, version))
        model.predict_records([kind_of(model.features).requests.example(model.features)])
        log.info("Serving version %d of %s", version, self._name)
        return Live(version, model)

    def follow(self, stop: threading.Event) -> None:
        last_fault = ""
        while not stop.wait(_SECONDS_PER_POLL):
            try:
                if (version := read_registered(self._name).require_champion()) != self.live.version:
                    self.live = self._load(version)
                last_fault = ""
            except Exception as error:  # whatever went wrong, the model in hand still answers
                if str(error) != last_fault:
                    log.warning("Version %d stays in service: %s", self.live.version, error)
                last_fault = str(error)


def _records(body: bytes) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The rows, and the parameters."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the body is not JSON: {error}") from None
    forms = [form for form in _FORMS if form in request] if isinstance(request, dict) else []
    if len(forms) != 1 or not isinstance(params := request.get("params") or {}, dict) or set(params) - _PARAMETERS:
        raise InputError(
            f"the body should be an object with one of {', '.join(_FORMS)}, and no params but top and explain"
        )
    rows = request[forms[0]]
    try:
        if forms[0] == "dataframe_split":
            if len(set(rows["columns"])) < len(rows["columns"]):
                raise KeyError
            rows = [dict(zip(rows["columns"], values, strict=True)) for values in rows["data"]]
        elif isinstance(rows, dict) and all(isinstance(values, list) for values in rows.values()):
            rows = [dict(zip(rows, values, strict=True)) for values in zip(*rows.values(), strict=True)]
        rows = [rows] if isinstance(rows, dict | str) else rows
        records = [{"source": row} if isinstance(row, str) else {**row} for row in rows]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{forms[0]} should give each row one value for each named column") from None
    check_width(columns := len(set[str]().union(*records)))
    if columns * len(records) > _MOST_CELLS:  # rows may each name other columns
        raise InputError(f"the rows times the columns are more than the limit of {_MOST_CELLS:,} cells")
    return records, params


def _score(model: ExportedModel, body: bytes, is_csv: bool) -> str:
    if is_csv:  # through the reader that training used, so that the id 007 stays 007
        trained = model.features.reading_of_requests
        reading = ReadSettings(format="csv", decimal=trained.decimal, day_first=trained.day_first)
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch) / "request.csv").write_bytes(body)
            try:
                predictions = [
                    as_record for block in score_file(model, path, reading) for as_record in as_records(block)
                ]
            except FileError as fault:
                raise InputError(fault.fault) from None
        return json.dumps({"predictions": predictions})
    records, params = _records(body)
    if type(explain := params.get("explain") or 0) is not int:
        raise InputError("explain: should be a whole number")
    if explain and len(records) > _MOST_EXPLAINED:
        raise InputError(f"explain: a request for reasons is limited to {_MOST_EXPLAINED:,} rows")
    return json.dumps({"predictions": model.predict_records(records, params.get("top"), explain)})


def _refusal(status: int, message: str) -> Response:
    """In ASCII, since the message may quote half of a character."""
    return Response(
        json.dumps({"error_code": "BAD_REQUEST", "message": message}), status, media_type="application/json"
    )


def application(champion: Champion) -> Starlette:
    async def invocations(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in ("application/json", "text/csv"):
            return _refusal(415, "the content type should be application/json or text/csv")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                return _refusal(413, f"the body is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB")
        live = champion.live  # one version answers the whole request
        arguments = live.model, bytes(body), kind == "text/csv"
        try:
            is_small = (
                len(body) <= _INLINE_BYTES
                and kind == "application/json"
                and b'"explain"' not in body
                and kind_of(live.model.features).requests.are_quick
            )
            answer = _score(*arguments) if is_small else await run_in_threadpool(_score, *arguments)
        except InputError as error:
            return _refusal(400, str(error))
        return Response(answer, headers={"X-Model-Version": str(live.version)}, media_type="application/json")

    async def ping(request: Request) -> Response:
        return PlainTextResponse("\n", headers={"X-Model-Version": str(champion.live.version)})

    return Starlette(
        routes=[Route("/invocations", invocations, methods=["POST"]), Route("/ping", ping), Route("/health", ping)]
    )


def serve(name: str, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Runs until SIGINT or SIGTERM."""
    login, stop = os.environ.get("TRAINSHED_LOGIN"), threading.Event()
    with listen(host, port, "--port", login) as listener:
        champion = Champion(name)
        threading.Thread(target=champion.follow, args=[stop], daemon=True).start()
        guarded = Guard(application(champion), is_loopback(listener), login)
        on_ready(f"{address_of(listener)}/invocations")
        try:
            uvicorn.Server(uvicorn.Config(guarded, log_level="warning")).run([listener])
        finally:
            stop.set()
