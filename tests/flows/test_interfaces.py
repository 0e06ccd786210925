"""The same rows get the same scores, in every file format, through every interface, however a program spelt them."""

import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.testclient import TestClient

import trainshed
from tests.project import Project
from tests.support import planted, saved
from trainshed.cli.arguments import main
from trainshed.servers.serve import Champion, application

pytestmark = pytest.mark.xdist_group("interfaces")


def generated(rows, seed):
    """With each value as the Python object that it means, and None for a gap."""
    random, base = np.random.default_rng(seed), planted(rows, seed)

    def pick(*values):
        return np.array(values, object)[random.integers(len(values), size=rows)]

    frame = pd.DataFrame(
        {
            "shop": base.shop.replace({"s1": "café", "s2": 'a, "b"'}),
            "price": (base["size"] * 1000).round(2),
            "visits": base.visits,
            "share": random.integers(100, size=rows) / 100,
            "member": pick(True, False),
            "branch": pick("009", "010", "123", "000"),
            "card_id": pick(*range(2**63 + 1, 2**63 + 4)),
            "at": pd.to_datetime(base["at"]) + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "tags": base.tags.str.split("|"),
            "vector": random.normal(size=(rows, 2)).round(3).tolist(),
        }
    ).astype(object)
    frame = frame.mask((random.random(frame.shape) < 0.08) & (frame.columns != "shop"))
    return frame.where(frame.notna(), None).assign(y=base.y)


def _each(spell):
    return lambda column: pd.Series([None if cell is None else spell(cell) for cell in column], dtype=object)


def _typed(kind):
    return lambda column: column.astype(kind)


_SAME = _each(lambda cell: cell)
_EPOCH = pd.Timestamp(0)
SPELLINGS = {
    "shop": [_SAME, _typed("category"), _typed("string"), _each(lambda text: f" {text.replace('é', 'é')}")],
    "price": [_typed(float), _typed("Float64"), _each("{:,.2f}".format), _each("${:.2f}".format), _each("{:E}".format)],
    "visits": [_SAME, _typed(float), _typed("Int64"), _typed("float32"), _each(str)],
    "share": [
        _typed(float),
        _typed("float32"),
        _each("{:.0%}".format),
        _each(lambda share: f"{share}".replace(".", ",")),
    ],
    "member": [_SAME, _typed("boolean"), _typed(float), _each(int), _each(lambda truth: str(truth).upper())],
    "branch": [_SAME, _typed(float), _each(int), _typed("category")],
    "card_id": [_each(str), _SAME, _typed("UInt64")],
    "at": [
        _typed("datetime64[ns]"),
        _each(pd.Timestamp.to_pydatetime),
        _each(lambda time: time.tz_localize("UTC").tz_convert("Asia/Kolkata").isoformat()),
        _each(lambda time: time.strftime("%d.%m.%Y %H:%M:%S")),
        _each(lambda time: time.strftime("%b %d, %Y %I:%M:%S %p")),
        _each(lambda time: (time - _EPOCH) // pd.Timedelta("1s")),
        _each(lambda time: (time - _EPOCH) // pd.Timedelta("1ms")),
        _each(lambda time: (time - _EPOCH) / pd.Timedelta("1D") + 25_569),
    ],
    "tags": [_SAME, _each("|".join), _each(np.array), _each(json.dumps)],
    "vector": [_SAME, _each(np.array), _each(json.dumps)],
}
HEADERS = [str, str.upper, lambda name: name.replace("_", " ").title()]


def _as_json(frame, orient="records", **options):
    """pandas would write a long id as it is in a column of objects, but refuses some of them."""
    frame = frame.assign(
        **{
            name: _SAME(frame[name].astype(object).where(frame[name].notna(), None))
            for name in frame
            if "card" in name.lower()
        }
    )
    return frame.to_json(orient=orient, date_format="iso", double_precision=15, **options)


def _with_long_ids_as_text(frame):
    """A sheet keeps only 15 digits of a number, and MLflow makes floats of integers with gaps."""
    return frame.assign(**{name: frame[name].astype("string") for name in frame if "card" in name.lower()})


def _packed(frame, path):
    with pa.CompressedOutputStream(str(path), "zstd") as stream:
        stream.write(frame.to_csv(index=False).encode())


def _parquet(frame, path):
    is_long = {
        name: "UInt64"
        for name in frame
        if isinstance(next(iter(frame[name].dropna()), None), int) and "card" in name.lower()
    }
    frame.astype(is_long).to_parquet(path)


FILES = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.tsv": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="NA"),
    "a.csv.zst": _packed,
    "a.jsonl": lambda frame, path: path.write_text(_as_json(frame, lines=True)),
    "a.parquet": _parquet,
    "a.xlsx": lambda frame, path: _with_long_ids_as_text(frame).to_excel(path, index=False),
}


class Deployed:
    def __init__(self, project):
        self.name, self.folder, self.model = project.name, project.folder, trainshed.load(project.name)
        self.pyfunc = mlflow.pyfunc.load_model(str(self.model.folder))
        self.client = TestClient(application(Champion(project.name)))

    def post(self, body, kind="application/json"):
        return self.client.post("/invocations", content=body, headers={"content-type": kind})

    def served(self, body, kind="application/json"):
        response = self.post(body, kind)
        assert response.status_code == 200, response.text
        return pd.DataFrame(json.loads(response.text, parse_constant=pytest.fail)["predictions"])

    def answers(self, frame):
        """By the way in."""
        for name, write in FILES.items():
            write(frame, self.folder / name)
            yield name, trainshed.predict(self.model.folder, self.folder / name)
        records = frame.to_dict("records")
        yield "a DataFrame", self.model.predict(frame)
        yield "records", pd.DataFrame(self.model.predict_records(records))
        yield "single records", pd.DataFrame([self.model.predict_records([own])[0] for own in records])
        yield "served records", self.served(f'{{"dataframe_records": {_as_json(frame)}}}')
        yield "served columns", self.served(f'{{"dataframe_split": {_as_json(frame, "split")}}}')
        yield "served CSV", self.served(frame.to_csv(index=False), "text/csv")
        if list(frame) == list(SPELLINGS):  # MLflow itself matches the names
            yield "MLflow", self.pyfunc.predict(_with_long_ids_as_text(frame))


@pytest.fixture(scope="module", params=["linear", "dlrm"])
def deployed(request, shared_home, tmp_path_factory):
    """One learns from text, and the other from typed columns."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in shared_home.items():
            patch.setenv(name, value)
        project = Project(tmp_path_factory.mktemp("interfaces"))
        name = "a.csv" if request.param == "linear" else "a.parquet"
        project.write_recipe(request.param, {"train": f"data/{name}", "time": None}, train={"epochs": 2})
        (project.folder / "data").mkdir()
        FILES[name](generated(3000, 0), project.folder / "data" / name)
        assert project.train().outcome == "promoted"
        yield Deployed(project)


@settings(max_examples=15)
@given(
    seed=st.integers(1, 1000),
    rows=st.sampled_from([1, 3, 70]),
    spellings=st.fixed_dictionaries({name: st.sampled_from(range(len(own))) for name, own in SPELLINGS.items()}),
    header=st.sampled_from([str, *HEADERS]),
)
def test_the_scores_are_always_the_same(deployed, seed, rows, spellings, header):
    meant = generated(rows, seed)
    expected = deployed.model.predict(meant).probability
    assert deployed.model.features.left_out == {} and expected.nunique() == rows
    frame = pd.DataFrame({header(name): SPELLINGS[name][own](meant[name]) for name, own in spellings.items()})
    frame = frame[list(map(header, SPELLINGS))]
    for way, answers in deployed.answers(frame):
        np.testing.assert_allclose(answers.probability, expected, atol=1e-5, err_msg=way)


def test_an_empty_row_keeps_its_place_and_gets_an_empty_answer(deployed):
    frame = generated(3, 1)[list(SPELLINGS)]
    expected = deployed.model.predict(frame).probability.mask([False, True, False])
    frame.iloc[1] = None
    for way, answers in deployed.answers(frame):
        if way != "a.tsv":  # which has the index too
            np.testing.assert_allclose(answers.probability.astype(float), expected, atol=1e-5, err_msg=way)
            assert answers.prediction.isna().tolist() == [False, True, False], way
    for output in ("out.csv", "out.jsonl", "out.parquet"):
        assert (
            main(["predict", deployed.name, str(deployed.folder / "a.csv"), "-o", str(deployed.folder / output)]) == 0
        )
    assert (deployed.folder / "out.csv").read_text().splitlines()[2] == ","
    assert json.loads((deployed.folder / "out.jsonl").read_text().splitlines()[1]) == dict.fromkeys(answers)
    assert pd.read_parquet(deployed.folder / "out.parquet").probability.isna().tolist() == [False, True, False]


GOOD = json.loads(_as_json(generated(3, 2)[list(SPELLINGS)].assign(price=5.0, visits=2)))


def renamed(record, old, new):
    return {new if name == old else name: value for name, value in record.items()}


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([renamed(own, "price", "prize") for own in GOOD], "no column 'price'"),
        ([renamed(own, "price", "cost") for own in GOOD], "no column 'price'"),
        ([*GOOD, renamed(GOOD[0], "visits", "visit")], "(row|line) 4: no column 'visits', but the unknown 'visit'"),
        ([{"foo": 1}], "no column"),
        ([*GOOD, {"foo": 1}], "(row|line) 4: no column .* but 'foo'"),
    ],
)
def test_a_misnamed_column_is_no_gap(deployed, records, message):
    path = saved(deployed.folder, "\n".join(map(json.dumps, records)), "misnamed.jsonl")
    for predict in (lambda: trainshed.predict(deployed.name, path), lambda: deployed.model.predict_records(records)):
        with pytest.raises(trainshed.InputError, match=message):
            predict()
    assert deployed.post(json.dumps({"instances": records})).status_code == 400


def test_an_omitted_key_is_a_gap(deployed):
    sparse = [GOOD[0], {name: value for name, value in GOOD[1].items() if name != "price"} | {"note": "x"}]
    expected = deployed.model.predict(pd.DataFrame([GOOD[0], GOOD[1] | {"price": None}])).probability
    path = saved(deployed.folder, "\n".join(map(json.dumps, sparse)), "sparse.jsonl")
    for answers in (trainshed.predict(deployed.name, path), deployed.served(json.dumps({"instances": sparse}))):
        np.testing.assert_allclose(answers.probability, expected, atol=1e-6)


@pytest.mark.parametrize(
    "change", [{"shop": "\ud800"}, {"tags": ["a\udfff"]}, {"price": "\udc00"}, {"\ud83d": 1, "at": 0.5}]
)
def test_half_of_a_character_is_a_bad_request(deployed, change):
    response = deployed.post(json.dumps({"instances": [GOOD[0] | change]}))
    assert (response.status_code, "Unicode" in response.json()["message"]) == (400, True)
