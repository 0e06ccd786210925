"""An exported model's figures and predictions on labelled files, a stretch of rows at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from trainshed.data.source import Source
from trainshed.data.writers import write_rows
from trainshed.evaluation.metrics import describe
from trainshed.exported import ExportedModel
from trainshed.kinds.registry import kind_of
from trainshed.runtime.errors import InputError
from trainshed.scoring import add_omitted

log = logging.getLogger(__name__)


def examine(model: ExportedModel, sources: list[Source], predictions: Path, log_period: int) -> dict[str, float]:
    exam = kind_of(model.features).evaluation.exam(model)
    if not (total := sum(source.manifest.rows for source in sources)):
        raise InputError(f"{sources[0].path} has no rows")

    def blocks() -> Iterator[pd.DataFrame]:
        done = 0
        for part in (part for source in sources for part in source.parts()):
            for rows in np.split(np.arange(part.size), range(-done % log_period or log_period, part.size, log_period)):
                with part.cells(rows) as cells:
                    add_omitted(cells, part, model.features)
                    answers = exam.take(cells)
                done += len(rows)
                if done % log_period == 0:
                    log.info(
                        "%s of %s rows; on the last: %s",
                        f"{done:,}",
                        f"{total:,}",
                        describe(exam.metrics(slice(-1, None))),
                    )
                yield answers

    with model.in_sequence():
        write_rows(blocks(), predictions)
    if not (metrics := exam.final_metrics()):
        raise InputError(f"{sources[0].path} has no row with a label")
    return metrics
