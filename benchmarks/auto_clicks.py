"""`auto` beside `dlrm` on generated clicks, which it should leave to that family: whole commands, servers up."""

import json
from pathlib import Path

from benchmarks.support.clicks import criteo_file, scratch_folder
from benchmarks.support.commands import TRAINSHED, servers_up, timed
from benchmarks.support.targets import note


def main() -> None:
    print("| Rows | Family | Seconds | Peak MB | Of that, not mapped files | Test AUC |\n" + "|---" * 6 + "|")
    found = {}
    for rows, family in ((1_000, "dlrm"), (2_000_000, "dlrm"), (2_000_000, "auto"), (20_000_000, "auto")):
        # A home for each, so that none finds the other's parsed rows.
        with scratch_folder() as scratch, servers_up(folder := Path(scratch)):
            recipe = (
                f"name: clicks\ndata: {{train: '{criteo_file(rows)}', format: criteo}}\nmodel: {{family: {family}}}\n"
            )
            (folder / "r.yaml").write_text(recipe)
            # The peak is reached within the first pass.
            run = timed(*TRAINSHED, "train", "r.yaml", *["train.epochs=1"] * (rows > 2_000_000), "--json", cwd=folder)
        found[rows, family] = run, auc = run, json.loads(run.output)["metrics"]["test_auc"]
        print(
            f"| {rows:,} | `{family}` | {run.seconds:.0f} | {run.megabytes:,.0f} | {run.own_megabytes:,.0f} | {auc:.4f} |",
            flush=True,
        )
    (auto, auto_auc), (dlrm, dlrm_auc) = found[2_000_000, "auto"], found[2_000_000, "dlrm"]
    note("auto_clicks.gap", dlrm_auc - auto_auc)
    note("auto_clicks.time", auto.seconds / dlrm.seconds)
    note("auto_clicks.memory", found[20_000_000, "auto"][0].own_megabytes)


if __name__ == "__main__":
    main()
