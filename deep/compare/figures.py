"""The report's figures. Each is None where the study has nothing to draw in it."""

import math
from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from interp.deep.compare.answer import noise_level
from interp.deep.compare.comparison import Comparison
from interp.deep.compare.statistics import KERNEL, LAST_LAYER, NETWORK, grouped, with_errors
from interp.deep.trainer import FITTED
from interp.records import Record

_WIDTH = 11.0
# Kernels are cool and networks warm. A regularised model looks like its interpolant.
_COLOURS = {
    KERNEL: ("#0072b2", "#009e73", "#56b4e9", "#5e4fa2", "#555555", "#8fb339"),
    NETWORK: ("#d55e00", "#b0177a", "#e69f00", "#7f3b08"),
}
_MARKERS = {KERNEL: "oDv<>p", NETWORK: "s"}
# A user's name is never a formula.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def learning_curves(comparison: Comparison) -> Figure | None:
    design = comparison.design
    return errors(comparison, "noise", design["noise"]) if len(design["sizes"]) > 1 else None


def error_and_noise(comparison: Comparison) -> Figure | None:
    design = comparison.design
    return errors(comparison, "n", design["sizes"]) if design["noise"][1:] else _dots(comparison)


def errors(comparison: Comparison, fixed: str, values: Sequence[float]) -> Figure:
    """Panels for each of those values of "n" or "noise": as interpolants, and regularised."""
    design, key = comparison.design, "noise" if fixed == "n" else "n"
    kinds = {model["name"]: model["regularised"] for model in design["models"]}
    both = any(kinds.values())
    # The two stand side by side where there is room, and otherwise one above the other.
    beside = not both or len(values) != 3
    figure, panels = _panels(len(values) * (1 + both), 3.3, 4 if beside else 3)
    for k, value in enumerate(values):
        rows = [row for row in comparison.summary if row[fixed] == value and row["seeds"]]
        title = f"{value:,} training rows" if fixed == "n" else noise_level(value).capitalize()
        own = panels[k * (1 + both) :][: 1 + both] if beside else panels[k::3]
        for regularised, axes in enumerate(own):
            axes.set_title(title + ("\nas interpolants", "\nregularised")[regularised] * both)
            _frame(axes, design, key, [100 * row["test_error"] for row in rows])
            alike = [row for row in rows if kinds[row["model"]] == regularised]
            _draw_errors(axes, comparison, alike, key)
    return _with_legend(figure, comparison)


def accuracy_and_time(comparison: Comparison) -> Figure | None:
    levels, styles = comparison.design["noise"], _styles(comparison, regularised=False)
    figure, panels = _panels(len(levels), 3.1)
    score = "accuracy" if comparison.design["task"] == "classification" else "variance explained"
    for axes, noise in zip(panels, levels, strict=True):
        rows = [row for row in comparison.summary if row["noise"] == noise and row["seeds"]]
        rows = [row for row in rows if row["model"] in styles]
        for (name,), own in grouped(rows, "model").items():
            seconds = [row["fit_seconds"] for row in own]
            _line(axes, seconds, [100 - 100 * row["test_error"] for row in own], own, styles[name])
        axes.set(title=noise_level(noise).capitalize(), xlabel="seconds for one fit")
        axes.set(ylabel=f"test {score} (%)")
        if rows:
            axes.set_xscale("log")
            _plain_log(axes.xaxis, [row["fit_seconds"] for row in rows])
    return _with_legend(figure, comparison)


def norm_and_gap(comparison: Comparison) -> Figure | None:
    """A panel for each model, since each has a norm of its own."""
    design = comparison.design
    runs = grouped((run for run in with_errors(comparison.runs) if run["measures"]), "model")
    if not runs or len(design["sizes"]) == len(design["noise"]) == 1:
        return None
    figure, panels = _panels(len(runs), 2.5)
    shades = colormaps["viridis"](np.linspace(0, 0.85, len(design["noise"])))
    colours = dict(zip(design["noise"], map(tuple, shades), strict=True))
    areas = dict(zip(design["sizes"], np.linspace(4, 9, len(design["sizes"])), strict=True))
    for axes, ((name,), own) in zip(panels, runs.items(), strict=True):
        norm = "l2_path" if own[0]["side"] == NETWORK else "rkhs_norm"
        for run in own:
            if (log10 := run["measures"].get(norm, {}).get("log10")) is not None:
                fill = "full" if run["status"] == FITTED else "none"
                look = {"color": colours[run["noise"]], "markersize": areas[run["n"]]}
                axes.plot(log10, 100 * run["gap"], "o", fillstyle=fill, alpha=0.7, **look)
        if not axes.lines:
            axes.text(0.5, 0.5, "no run has this norm", ha="center", transform=axes.transAxes)
        axes.set_title(_short(name), fontsize="medium", **_AS_TEXT)
        axes.set(xlabel=f"log₁₀ {norm}", ylabel="gap (points)")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    keys = [{"color": c, "label": noise_level(noise)} for noise, c in colours.items()]
    keys += [{"color": "grey", "markersize": a, "label": f"{n:,} rows"} for n, a in areas.items()]
    handles = [Line2D([], [], marker="o", linestyle="", **key) for key in keys]
    figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)
    return figure


def _dots(comparison: Comparison) -> Figure | None:
    """A line for each model at the largest size, with its interval."""
    largest = comparison.design["sizes"][-1]
    if not (rows := [row for row in comparison.summary if row["seeds"] and row["n"] == largest]):
        return None
    (figure, (axes,)), styles = _panels(1, 0.7 + 0.28 * len(rows)), _styles(comparison)
    for place, row in enumerate(rows):
        _line(axes, [100 * row["test_error"]], [place], [row], styles[row["model"]])
        if row["low"] is not None:
            axes.hlines(place, 100 * row["low"], 100 * row["high"], styles[row["model"]]["color"])
    axes.set_yticks(range(len(rows)), [_short(row["model"]) for row in rows], **_AS_TEXT)
    axes.set(xlabel="test error (%)", ylim=(len(rows) - 0.5, -0.5))
    return figure


def _with_legend(figure: Figure, comparison: Comparison) -> Figure:
    styles = _styles(comparison, regularised=False)
    handles = [Line2D([], [], **style) for style in styles.values()]
    names = [_short(name) for name in styles]
    if any(row["not_fitted"] or row["failed"] for row in comparison.summary):
        handles.append(Line2D([], [], color="k", marker="o", linestyle="", fillstyle="none"))
        names.append("hollow: not every run fitted")
    room = int(11 * figure.get_figwidth()) // (max(map(len, names)) + 6)
    rows = math.ceil(len(names) / max(room, 1))
    look: Any = {"loc": "outside lower center", "ncols": math.ceil(len(names) / rows)}
    # Names are set afterwards, as a legend would drop one that starts with an underscore.
    legend = figure.legend(handles, ["-"] * len(names), frameon=False, **look)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **_AS_TEXT)
    figure.set_figheight(figure.get_figheight() + 0.22 * rows)
    return figure


def _panels(count: int, height: float, most: int = 4) -> tuple[Figure, list[Axes]]:
    columns = math.ceil(count / math.ceil(count / most))
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(_WIDTH if count > 1 else 0.7 * _WIDTH, height * rows + 0.2))
    figure.set_layout_engine("constrained", wspace=0.05, hspace=0.08)
    panels = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    for axes in panels:
        axes.grid(color="0.92")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _styles(comparison: Comparison, regularised: bool = True) -> dict[str, dict[str, Any]]:
    looks = {side: zip(cycle(_COLOURS[side]), cycle(_MARKERS[side])) for side in _COLOURS}
    styles: dict[str, dict[str, Any]] = {}
    for model in comparison.design["models"]:
        if model["regularised"]:
            styles |= {model["name"]: styles[model["beside"]]} if regularised else {}
        elif model["side"] in looks:
            colour, marker = next(looks[model["side"]])
            dashes = "-" if model["side"] == KERNEL else "--"
            look = {"color": colour, "marker": marker, "linestyle": dashes}
            styles[model["name"]] = look | {"markersize": 5, "linewidth": 1.4}
        else:
            marker = "^" if model["side"] == LAST_LAYER else "X"
            styles[model["name"]] = styles[model["beside"]] | {"marker": marker, "linestyle": ":"}
    return styles


def _frame(axes: Axes, design: Record, key: str, means: list[float]) -> None:
    """The means set the limits, or the wide interval of a few seeds would flatten every curve."""
    places = design["sizes"] if key == "n" else [100 * noise for noise in design["noise"]]
    axes.set(xlabel="training rows" if key == "n" else "label noise (%)", ylabel="test error (%)")
    axes.set_xscale("log" if key == "n" else "linear")
    shown = places[::-1][:: math.ceil(len(places) / 5)]
    axes.set_xticks(shown, [f"{place:,.6g}" for place in shown])
    axes.xaxis.set_minor_locator(NullLocator())
    if key == "n" and means and max(means) > 5 * min(means) > 0:
        axes.set_yscale("log")
        _plain_log(axes.yaxis, means)
    axes.update_datalim(list(product(places, means)))
    axes.margins(0.11, 0.12)
    axes.autoscale_view()
    axes.set(xlim=axes.get_xlim(), ylim=(max(axes.get_ylim()[0], 0), axes.get_ylim()[1]))


def _draw_errors(axes: Axes, comparison: Comparison, rows: list[Record], key: str) -> None:
    models, styles = grouped(rows, "model"), _styles(comparison)
    for k, ((name,), own) in enumerate(models.items()):
        # Each model lies a little to the side, so that intervals do not hide each other.
        shift = (k - (len(models) - 1) / 2) * min(2.5, 18 / len(models)) / 72
        place = axes.transData + ScaledTranslation(shift, 0, axes.figure.dpi_scale_trans)
        x = [row[key] * (1 if key == "n" else 100) for row in own]
        y = [100 * row["test_error"] for row in own]
        _line(axes, x, y, own, styles[name] | {"transform": place})
        look = {"color": styles[name]["color"], "linewidth": 0.9, "alpha": 0.55, "transform": place}
        for at, row in zip(x, own, strict=True):
            if row["low"] is not None:
                axes.plot([at, at], [100 * row["low"], 100 * row["high"]], **look)


def _line(
    axes: Axes, x: Sequence[float], y: Sequence[float], rows: list[Record], style: dict[str, Any]
) -> None:
    axes.plot(x, y, **style, markevery=[])
    for *point, row in zip(x, y, rows, strict=True):
        face = "white" if row["not_fitted"] or row["failed"] else style["color"]
        axes.plot(*point, **style, markerfacecolor=face, zorder=3)


def _plain_log(axis: Axis, values: Sequence[float]) -> None:
    span = max(values) / min(values)
    marked: Any = (1,) if span > 100 else (1, 2, 5) if span > 4 else "all"
    axis.set_major_locator(LogLocator(subs=marked))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _short(name: str, width: int = 32) -> str:
    """The end is kept, since it tells a network from its NTK."""
    return name if len(name) <= width else f"{name[: width - 15]}…{name[-14:]}"
