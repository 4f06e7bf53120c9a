"""Draws learning curves into a file. It uses no `pyplot`, and so needs no display."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tune_resume._plot.curves import Curve, Spot

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#7b3294"]  # for the colour-blind too
_GREY = "#b8b8b8"
_MOST_LABELS = 25  # on the checkpoints of a single trial
_MOST_MARKS = 60  # beyond that, they would hide a curve
_STYLES: dict[str, dict[str, Any]] = {
    "checkpoint": {"linestyle": "", "marker": "o", "markersize": 5, "markerfacecolor": "white", "zorder": 4},
    "interruption": {"linestyle": "", "marker": "x", "markeredgewidth": 2, "color": "#c00000", "zorder": 5},
    "steps that ran again": {"linewidth": 7, "alpha": 0.25, "solid_capstyle": "butt", "zorder": 2},
    "abandoned branch": {"linestyle": "--", "linewidth": 1.2, "zorder": 2},
}
_SETTINGS = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}  # names stay text


def draw(curves: Sequence[Curve], names: Mapping[str, str], title: str, metric: str, file: Path) -> None:
    """Write the picture. The trials in `names` get colours in that order, and the others are grey."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=(10, 6), dpi=130, layout="constrained")
        axes = figure.subplots()
        axes.set(title=title, xlabel="iteration", ylabel=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)

        colours = dict(zip(names, COLOURS, strict=False))
        kinds: set[str] = set()
        for curve in sorted(curves, key=lambda curve: curve.trial in colours):
            kinds |= _draw_curve(axes, curve, colours.get(curve.trial))
        if len(curves) == 1:
            _label_checkpoints(axes, curves[0].checkpoints)

        legend = [(name, Line2D([], [], color=colours[trial])) for trial, name in names.items()]
        if others := len(curves) - len(names):
            legend.append((f"{others:,} more", Line2D([], [], color=_GREY)))
        legend += [
            (kind, Line2D([], [], **{"color": "black"} | _STYLES[kind])) for kind in _STYLES if kind in kinds
        ]
        labels, handles = zip(*legend, strict=True)
        axes.legend(
            handles,
            labels,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.1),
            ncols=3,
            frameon=False,
            fontsize=9,
        )
        figure.savefig(file)


def _draw_curve(axes: Axes, curve: Curve, colour: str | None) -> set[str]:
    """Draw one trial, and return the kinds of marks that it has. A grey trial stays in the back."""
    parts = {
        "checkpoint": [curve.checkpoints],
        "interruption": [curve.interruptions],
        "steps that ran again": curve.repeated,
        "abandoned branch": curve.abandoned,
    }
    line: dict[str, Any] = {"linewidth": 1.6, "zorder": 3, "marker": "." if len(curve.line) == 1 else ""}
    lines = [(curve.line, line)]
    lines += [(spots, _STYLES[kind]) for kind, part in parts.items() for spots in part]
    for spots, style in lines:
        style = {"color": colour or _GREY} | style
        if not colour and spots is not curve.interruptions:
            sizes = "linewidth", "markersize", "markeredgewidth"
            style |= {name: style.get(name, 1) * 0.45 for name in sizes} | {"zorder": 1}
        if spots is curve.checkpoints and len(spots) > _MOST_MARKS:
            style |= {"markersize": 2, "markerfacecolor": style["color"]}
        axes.plot([spot.iteration for spot in spots], [spot.value for spot in spots], **style)
    return {kind for kind, part in parts.items() if any(part)}


def _label_checkpoints(axes: Axes, checkpoints: list[Spot]) -> None:
    """Write the iteration, which `--checkpoint` takes, at as many checkpoints as there is room for."""
    every = len(checkpoints) // _MOST_LABELS + 1
    for spot in checkpoints[::-every]:
        axes.annotate(
            str(spot.iteration), spot, xytext=(0, 7), textcoords="offset points", ha="center", fontsize=8
        )
