"""A load test's settings. Their names are the flags of MLPerf's DLRM harness."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, model_validator

from trainshed.runtime.errors import InputError, suggestion
from trainshed.runtime.settings import Settings

_MLPERF = {"duration": 600_000}
PROFILES: dict[str, dict[str, Any]] = {
    "defaults": {},
    **{
        f"dlrm-{data}-{runtime}": {**_MLPERF, "backend": backend, "max_batchsize": batch}
        for data, batch in (("kaggle", 128), ("terabyte", 2_048))
        for runtime, backend in (("pytorch", "pytorch-native"), ("onnxruntime", "onnxruntime"))
    },
}


class LoadSettings(Settings):
    profile: str = Field("defaults", description=f"Named defaults: {', '.join(PROFILES)}.")
    scenario: Literal["SingleStream", "MultiStream", "Server", "Offline"] = Field(
        "SingleStream", description="SingleStream, MultiStream, Server or Offline."
    )
    backend: Literal["pytorch-native", "onnxruntime"] = Field(
        "pytorch-native", description="pytorch-native (the model's own predictor) or onnxruntime."
    )
    accuracy: bool = Field(False, description="Score every sample once, and report the model's metrics.")
    find_peak_performance: bool = Field(False, description="Search for the highest rate that Server sustains.")
    dataset_path: str | None = Field(None, description="A data file; by default the model's held-out rows.")
    output: str | None = Field(None, description="A folder for LoadGen's logs, besides MLflow.")
    duration: int = Field(10_000, gt=0, description="Least duration, in milliseconds.")
    target_qps: float | None = Field(
        None, gt=0, description="Server's rate, or Offline's expected one; by default measured."
    )
    max_latency: float | None = Field(
        None,
        gt=0,
        description="Seconds; a run whose 99th percentile is longer is INVALID. For Server, 0.03 by default.",
    )
    max_batchsize: int = Field(2_048, gt=0, description="Most rows in one inference.")
    threads: int = Field(1, gt=0, description="Inferences that run at once.")
    count_samples: int | None = Field(None, gt=0, description="Use at most so many aggregated samples.")
    count_queries: int | None = Field(
        None, gt=0, description="Issue exactly so many queries; not for Offline, which has one."
    )
    samples_per_query_multistream: int = Field(8, gt=0, description="Samples in a MultiStream query.")
    samples_to_aggregate_fix: int | None = Field(None, gt=0, description="Rows in each sample; by default 1.")
    samples_to_aggregate_min: int | None = Field(None, gt=0, description="Least rows in a sample of random size.")
    samples_to_aggregate_max: int | None = Field(None, gt=0, description="Most rows in a sample of random size.")
    samples_to_aggregate_quantile_file: str | None = Field(None, description="Comma-separated sizes to draw from.")
    samples_to_aggregate_trace_file: str | None = Field(None, description="Where to write each sample's rows.")
    numpy_rand_seed: int = Field(
        123, ge=0, lt=2**32, description="Seed of the sample sizes, and of the order and times of queries."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        least, most = self.samples_to_aggregate_min, self.samples_to_aggregate_max
        if (least is None) != (most is None) or (least or 0) > (most or 0):
            raise ValueError("give samples-to-aggregate-min and -max together, the smaller first")
        if (
            sum(
                way is not None
                for way in (self.samples_to_aggregate_fix, least, self.samples_to_aggregate_quantile_file)
            )
            > 1
        ):
            raise ValueError("aggregate samples in one way only: by fix, by min and max, or by quantile file")
        if self.find_peak_performance and (self.scenario != "Server" or self.accuracy):
            raise ValueError("find-peak-performance is for the Server scenario, without accuracy")
        if self.find_peak_performance and self.count_queries:  # so few may all be in time, at any rate
            raise ValueError("find-peak-performance would never end with count-queries; set the duration alone")
        if self.target_qps and self.scenario not in ("Server", "Offline"):
            raise ValueError("target-qps is for the Server and Offline scenarios")
        return self

    def idle_flags(self) -> dict[str, str]:
        """Those that these settings leave without effect, each with the reason."""
        idle = {}
        if self.scenario != "MultiStream":
            idle["samples_per_query_multistream"] = "it is for the MultiStream scenario"
        if self.scenario == "SingleStream":
            idle["threads"] = "SingleStream has one query at a time"
        if self.scenario == "Offline":
            idle |= dict.fromkeys(["max_latency", "count_queries"], "Offline has one query, with all samples")
        if self.accuracy:
            unheeded = ["duration", "max_latency", "count_queries", *["target_qps"] * (self.scenario == "Offline")]
            idle |= dict.fromkeys(unheeded, "accuracy scores each sample once, and times nothing")
        return idle


def load_settings(given: Mapping[str, Any]) -> LoadSettings:
    """What is given beats its profile, which beats the defaults."""
    given = {key.replace("-", "_"): value for key, value in given.items()}
    if (profile := given.get("profile", "defaults")) not in PROFILES:
        raise InputError(f"profile: there is no {profile!r}{suggestion(profile, PROFILES)}")
    try:
        settings = LoadSettings(**{**PROFILES[profile], **given})
    except ValidationError as error:
        fault = error.errors()[0]
        key = "".join(map(str, fault["loc"]))
        cause = (
            f"unknown setting{suggestion(key, LoadSettings.model_fields)}"
            if fault["type"] == "extra_forbidden"
            else fault["msg"]
        )
        raise InputError(f"{key or 'loadtest'}: {cause.removeprefix('Value error, ')}") from None
    for key, reason in settings.idle_flags().items():
        if key in given and getattr(settings, key) != LoadSettings.model_fields[key].default:
            raise InputError(f"{key.replace('_', '-')}: it would have no effect, as {reason}")
    return settings
