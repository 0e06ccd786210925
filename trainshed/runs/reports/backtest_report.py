"""A backtest's report and plot."""

from pathlib import Path

import pandas as pd

from trainshed.evaluation.plots import plot_backtest
from trainshed.result import RIVALS, BacktestResult
from trainshed.runs.reports.markdown import escape, table


def write_report(result: BacktestResult, name: str, folder: Path) -> str:
    """Returns the text, which is also among the files."""
    header, *rows = result.cells()
    remarks = "\n".join(f"- {escape(remark)}" for remark in result.remarks())
    text = f"## Backtest of {escape(name)}\n\n{escape(result.summary)}.\n\n{table(header, rows)}\n\n{remarks}\n"
    periods = result.periods
    figures = {rival: [period.metrics.get(f"{rival}_{result.metric}") for period in periods] for rival in RIVALS}
    frame = pd.DataFrame(figures, dtype=float).assign(
        outcome=[period.outcome for period in periods],
        set_aside=[bool(period.set_aside) for period in periods],
        title=[period.start or str(period.period) for period in periods],
    )
    plot_backtest(folder / "plots", frame, result.metric, name)
    (folder / "report.md").write_text(text, encoding="utf-8")
    return text
