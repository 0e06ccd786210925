"""Writing a trained model as a self-contained MLflow model, and checking it as its users will load it."""

import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from trainshed.kinds.registry import kind_of
from trainshed.kinds.requests import Signature
from trainshed.models.family import Family
from trainshed.runtime.encoding.encoder import Encoder
from trainshed.source_code import bundle

# Never `trainshed`: that name on a public index is not ours. The model carries its own code.
_REQUIREMENTS = ("mlflow-skinny", "numpy", "pandas", "pyarrow", "pydantic", "safetensors")


def save_model(data: Path, family: Family, destination: Path) -> None:
    """`data` holds what the learner exported, and is moved into the model."""
    encoder = Encoder.read(data)
    requests = kind_of(encoder.features).requests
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
            signature=_as_mlflows(requests.signature(encoder, data)),
            input_example=pd.DataFrame([requests.example(encoder.features)]),
            pip_requirements=requirements,
        )
    data.replace(destination / "data" / data.name)


def _as_mlflows(signature: Signature) -> ModelSignature:
    inputs = [
        ColSpec("string" if name in signature.texts else AnyType(), name, required=name not in signature.optional)
        for name in (*signature.required, *signature.optional)
    ]
    answer, types = signature.answer, {"b": "boolean", "i": "long", "f": "double"}
    outputs = (
        None
        if answer is None
        else Schema([ColSpec(types.get(answer[name].dtype.kind, "string"), name) for name in answer.columns])
    )
    params = None if signature.top is None else ParamSchema([ParamSpec("top", "long", signature.top)])
    return ModelSignature(Schema(list(inputs or [ColSpec("string")])), outputs, params)  # type: ignore[arg-type]


def predict_through_mlflow(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    answers: pd.DataFrame = mlflow.pyfunc.load_model(str(folder), suppress_warnings=True).predict(rows)
    return answers
