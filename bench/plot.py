"""Accuracy against latency, on one graph."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(result: dict, path: Path) -> None:
    """Only what has both figures from this run is drawn."""
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, mrr in result["mrr"].items():
        if mrr is not None and name in result["single ms"]:
            ours, point = name in ("default", "fast"), (result["single ms"][name]["p50"], mrr)
            axes.scatter(*point, s=70, color="#1f66c1" if ours else "#777777", zorder=3)
            axes.annotate(f"tailrank {name}" if ours else name, point, (7, -3), textcoords="offset points")
    axes.set(
        xscale="log",
        xlabel="milliseconds for the top 10 of all entities, p50 on one thread",
        ylabel="full-ranking MRR",
    )
    axes.set_title("fb237_v4, with new entities", loc="left")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tailrank"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
