"""The curves of a report."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # safe for colour blindness
STYLES = ("solid", "dashed", "dotted")


def line_style(index: int) -> tuple[str, str]:
    """The colour and dashes of the index-th model, in words that both Matplotlib and CSS know."""
    return COLOURS[index % len(COLOURS)], STYLES[index // len(COLOURS) % len(STYLES)]


class Curve(NamedTuple):
    """(points, 2) of x and y, and the index of a point to mark."""

    points: np.ndarray
    marked: int | None = None


def draw_curves(curves: Mapping[int, Curve], **options: Any) -> bytes:
    """An SVG of curves by the model's index, on axes with these options. Names stay out of it: the page gives them."""
    figure = Figure(figsize=(3.6, 2.7))
    axes = figure.add_axes((0.2, 0.18, 0.76, 0.78), **options)
    for index, (points, marked) in curves.items():
        colour, style = line_style(index)
        axes.plot(*points.T, color=colour, linestyle=style)
        if marked is not None:
            axes.plot(*points[marked], "o", color=colour)
    low, high = axes.get_ylim()
    axes.set_ylim(max(min(low, high - 0.1), -0.02), min(high + 0.01, 1.02))
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
