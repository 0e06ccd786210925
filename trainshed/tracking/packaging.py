"""Writing a trained model as a self-contained MLflow model, and checking it as its users will load it."""

import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from trainshed.models.family import Family
from trainshed.runtime.columns.cells import Cells, places_of, texts_of
from trainshed.runtime.columns.coded import is_list
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.runtime.encoding.features import Features
from trainshed.source_code import bundle
from trainshed.tracking.example import made_up_row

# Never `trainshed`: that name on a public index is not ours. The model carries its own code.
_REQUIREMENTS = ("mlflow-skinny", "numpy", "pandas", "pyarrow", "pydantic", "safetensors")
_TOLERANCE = 1e-5


class ExportMismatch(RuntimeError):
    pass


def save_model(data: Path, family: Family, destination: Path) -> None:
    """`data` holds what the learner exported, and is moved into the model."""
    encoder = Encoder.read(data)
    signature = _signature(encoder, data)
    # A local version such as 2.13.0+cpu is on no index.
    requirements = [
        f"{name}=={version(name).partition('+')[0]}" for name in (*_REQUIREMENTS, *family.requirements(data))
    ]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        package, loader = bundle(Path(scratch), family.module("predictor"))
        (stand_in := Path(scratch) / data.name).mkdir()  # MLflow would copy the weights
        mlflow.pyfunc.save_model(
            str(destination),
            loader_module=loader,
            data_path=str(stand_in),
            code_paths=[str(package)],
            signature=signature,
            input_example=pd.DataFrame([made_up_row(encoder.features)]),
            pip_requirements=requirements,
        )
    data.replace(destination / "data" / data.name)


def _signature(encoder: Encoder, data: Path) -> ModelSignature:
    features, texts = encoder.features, _fragile_id_columns(encoder)
    if features.translates:  # a column without a name also takes plain texts
        return ModelSignature(Schema([ColSpec("string")]), params=ParamSchema([ParamSpec("top", "long", 0)]))
    if features.has_events:  # its answer has other columns for pairs than for users alone
        user, *optional = dict.fromkeys(features.columns + Features.read(data / "users").columns)
        inputs = [
            ColSpec("string" if name in texts else AnyType(), name, required=name == user) for name in (user, *optional)
        ]
        return ModelSignature(Schema(list(inputs)), params=ParamSchema([ParamSpec("top", "long", 10)]))
    outputs = features.target.predictions(features.target.constant_scores(1))
    kinds = {"b": "boolean", "i": "long", "f": "double"}
    return ModelSignature(
        Schema([ColSpec("string" if name in texts else AnyType(), name) for name in features.columns]),
        Schema([ColSpec(kinds.get(outputs[name].dtype.kind, "string"), name) for name in outputs.columns]),
    )


def _fragile_id_columns(encoder: Encoder) -> set[str]:
    """Those with ids such as 7 and 007, which would be one if read as numbers, and which alone are declared as text.

    MLflow refuses an integer where it expects a double or a string, so for the others the encoder does the checking.
    """
    names = encoder.features.categorical
    return {names[field] for field in encoder.spellings.with_twins() if field < len(names)}


def plain_frame(rows: pa.Table, features: Features) -> pd.DataFrame:
    """The feature columns as a caller would send them, whatever the file's own notation."""
    cells = Cells(rows, features.notation)
    if features.translates:
        return pd.DataFrame({"source": texts_of(cells, "source")})
    columns: dict[str, object] = {}
    for column in features.roles["numeric"]:
        if size := features.vectors.get(column):
            cells.spread(column, size, features.value_separator)
            columns[column] = np.column_stack(list(map(cells.numbers, places_of(column, size)))).tolist()
        else:
            columns[column] = cells.numbers(column)
    for column in features.categorical + features.multi_valued:
        if is_list(cells.field(column).type):
            columns[column] = rows[cells.field(column).name].to_pylist()
        else:
            coded = cells.coded(column)
            columns[column] = coded.texts.take(coded.codes).to_pandas()
    columns |= {column: cells.tokens(column).to_pylist() for column in features.sparse}
    for column in features.roles["date"]:
        columns[column] = pd.to_datetime(np.floor(cells.times(column)), unit="s").strftime("%Y-%m-%d %H:%M:%S")
    return pd.DataFrame(columns)


def check_answers(exported: pd.DataFrame, trainers: pd.DataFrame, scale: float, form: str = "exported") -> None:
    numbers = [name for name in trainers if trainers[name].dtype.kind == "f"]
    expected = trainers[numbers].to_numpy()
    # A large number's last float32 digit is no mismatch.
    gap = (np.abs(exported[numbers].to_numpy() - expected) / np.maximum(scale, np.abs(expected))).max()
    has_used_gpu = (torch := sys.modules.get("torch")) and torch.cuda.is_initialized()  # which sums in other orders
    if not gap <= _TOLERANCE * (10 if has_used_gpu else 1):
        raise ExportMismatch(f"the {form} model's answers differ from the trainer's by up to {gap:.2g}")


def predict_through_mlflow(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    answers: pd.DataFrame = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True).predict(rows)
    return answers
