"""One table as people save it. Each form writes it into a folder."""

import gzip
import zipfile

import numpy as np
import pandas as pd

from tests.support import planted, saved

CLEAN = planted(400).rename(columns={"visits": "past_visits"})
CLEAN["shop"] = CLEAN["shop"].replace({"s1": "café", "s2": 'two\nlines, "quoted"'})
TEXT = CLEAN.to_csv(index=False)
_TIMES = pd.to_datetime(CLEAN["at"])


def respelt(spelling):
    return CLEAN.assign(at=_TIMES.dt.strftime(spelling))


def in_zones(*spellings):
    """Row by row in New York, Kolkata and UTC."""
    zones = ["America/New_York", "Asia/Kolkata", "UTC"]
    times = (time.tz_localize("UTC").tz_convert(zones[at % 3]) for at, time in enumerate(_TIMES))
    return CLEAN.assign(at=[time.strftime(spellings[at % 3]) for at, time in enumerate(times)])


def _zipped(folder):
    with zipfile.ZipFile(folder / "data.zip", "w") as archive:
        archive.writestr("a.csv", CLEAN[:150].to_csv(index=False))
        archive.writestr("b.csv", CLEAN[150:].to_csv(index=False))
        archive.writestr("__MACOSX/._a.csv", "\0")


def _as(content, name="data.csv"):
    return lambda folder: saved(folder, content, name)


def _labelled(no, yes):
    return _as(CLEAN.assign(y=np.where(CLEAN["y"], yes, no)))


# These keep each row's hash too, and so its split where there is no time.
SAME_CELLS = {
    "tsv": _as(CLEAN.to_csv(sep="\t", index=False), "data.tsv"),
    "tabs in a .csv": _as(CLEAN.to_csv(sep="\t", index=False)),
    "parquet": lambda folder: CLEAN.set_axis(list(range(0, 798, 2)) + [0]).to_parquet(folder / "data.parquet"),  # noqa: RUF005
    "jsonl": _as(CLEAN.to_json(orient="records", lines=True), "data.jsonl"),
    "gzip": _as(gzip.compress(TEXT.encode()), "data.csv.gz"),
    "zip": _zipped,
    "semicolons and decimal commas": _as(CLEAN.to_csv(sep=";", decimal=",", index=False).replace(",0;", ";")),
    "excel's sep= line": _as("sep=;\n" + CLEAN.to_csv(sep=";", index=False)),
    "byte-order mark and CRLF": _as("\ufeff" + CLEAN.to_csv(index=False, lineterminator="\r\n")),
    "title and empty rows": _as("Sales, by shop\nMarch,,,,,\n\n" + TEXT.replace("\n", "\n,,,,,\n\n", 2) + ",,,,,\n"),
    "header in another case, with spaces": _as(CLEAN.rename(columns=lambda name: f" {name.upper().replace('_', ' ')}")),
    "columns in another order": _as(CLEAN[CLEAN.columns[::-1]]),
    "another order in a later file": lambda folder: (
        saved(folder, CLEAN[:150], "a.csv"),
        saved(folder, CLEAN[150:][CLEAN.columns[::-1]].rename(columns=str.title), "b.csv"),
    ),
}
OTHER_CELLS = {
    "yes and no": _labelled("No", "YES"),
    "TRUE and false": _labelled("false", "TRUE"),
    "dotted dates": _as(respelt("%d.%m.%Y %H:%M:%S")),
    "slashed dates": _as(respelt("%Y/%m/%d %H:%M:%S")),
    "named months": _as(respelt("%b %d, %Y %I:%M:%S %p")),
    "seconds since 1970": _as(CLEAN.assign(at=(_TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int))),
    "mixed offsets": _as(in_zones("%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S%z", "%Y-%m-%dT%H:%M:%SZ")),
    "offsets, UTC and none": _as(in_zones("%Y-%m-%d %H:%M:%S %z", "%d %b %Y %H:%M:%S %z", "%Y-%m-%d %H:%M:%S")),
    "offsets after UTC": _as(in_zones(*["%Y-%m-%d %H:%M:%S UTC%z"] * 2, "%Y-%m-%d %H:%M:%S UTC")),
}
# What the file alone does not settle, and the setting that does.
NEEDS_A_SETTING = {
    "utf-16": (_as(TEXT.encode("utf-16")), {"encoding": "utf-16"}),
    "windows-1252": (_as(TEXT.encode("cp1252")), {"encoding": "cp1252"}),
    "no header": (_as(TEXT.split("\n", 1)[1]), {"columns": list(CLEAN)}),
}
