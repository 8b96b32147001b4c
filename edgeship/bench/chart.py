"""Drawing a bench table as a bar chart. It needs the `charts` extra."""

import io
from typing import Any

from matplotlib.figure import Figure

_PANELS = {
    "chips_per_s": "Verifier alone, chips/s",
    "mpx_per_s": "Network alone, Mpx/s",
    "file_mpx_per_s": "File to report, Mpx/s",
}
_COLOURS = {"keras": "#98a4ad", "cuda": "#2e9e6b", "tensorrt": "#2e9e6b"}
ENDINGS = (".png", ".svg", ".pdf")


def draw_chart(bench: dict[str, Any], ending: str) -> bytes:
    """Returns the chart as the content of a file with that ending."""
    rows = [row for row in bench["rows"] if not row["reason"]]
    labels = [
        "{model}, {engine} {precision}, batch {batch}".format(**row).replace("$", r"\$")
        for row in rows
    ]
    figure = Figure((13, 1.4 + 0.36 * len(rows)), layout="constrained")
    frames = "a simulated frame" if bench["frames"] == "simulated" else "the given frames"
    figure.suptitle(f"{bench['machine']['processor']}, {bench['threads']} threads, on {frames}")
    for axes, (key, title) in zip(figure.subplots(1, 3, sharey=True), _PANELS.items(), strict=True):
        colours = [_COLOURS.get(row["engine"], "#2b78b8") for row in rows]
        values = [row[key] for row in rows]
        bars = axes.barh(range(len(rows)), values, color=colours)
        axes.bar_label(
            bars,
            [f"{value:,.0f}" if value > 100 else f"{value:.3g}" for value in values],
            padding=3,
        )
        axes.set_yticks(range(len(rows)), labels)
        axes.set(title=title, xmargin=0.2, ylim=(len(rows) - 0.4, -0.6), xticks=[])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with io.BytesIO() as file:
        figure.savefig(file, format=ending[1:], dpi=110)
        return file.getvalue()
