"""Generated clicks in Vowpal Wabbit's text: the logs of the counts in one namespace, and the ids in another."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.support.clicks import IDS, NUMBERS, criteo_file
from trainshed.runtime.storage import publishing


def vowpal_file(rows: int, seed: int = 0) -> Path:
    """The same rows as `criteo_file`'s."""
    source = criteo_file(rows, seed)
    if not (path := source.with_suffix(".vw")).exists():
        reader = pyarrow.csv.open_csv(
            source,
            pyarrow.csv.ReadOptions(column_names=["label", *NUMBERS, *IDS], block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter="\t"),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(IDS, pa.string()), strings_can_be_null=True),
        )
        with publishing(path) as draft, draft.open("wb") as stream:
            for block in reader:
                tokens = [pc.if_else(pc.equal(block["label"], 1), "1 |i", "-1 |i")]
                for name, letter in zip(NUMBERS, "abcdefghijklm", strict=True):
                    logs = np.log1p(block[name].to_numpy(zero_copy_only=False).clip(0)).round(3)
                    tokens.append(
                        pc.binary_join_element_wise(letter, pa.array(logs, from_pandas=True).cast(pa.string()), ":")
                    )
                # The ids are random enough that those of two columns hardly ever meet.
                tokens += ["|c", *(block[name] for name in IDS)]
                lines = pc.binary_join_element_wise(*tokens, " ", null_handling="skip")
                stream.write("\n".join([*lines.to_pylist(), ""]).encode())
    return path
