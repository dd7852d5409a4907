"""The ways of looking at a sweep, each a set of charts: for the dashboard and the report alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from explorer.analysis import metrics
from explorer.analysis.crossovers import findings
from explorer.analysis.grouping import Curve, SweepSeries, coordinates, curves, device_key, device_names, varying
from explorer.core import units
from explorer.core.records import MethodResult, Time
from explorer.core.result import Result
from explorer.experiments import catalog
from explorer.report.charts import measures
from explorer.report.charts.curves import Line, Ruler, Stop, curves_chart, mark_findings, mark_missing
from explorer.report.charts.measures import ERROR, LEAD, TIME, TOTAL_LEAD, Measure
from explorer.report.charts.style import GREY, Figure, Palette
from explorer.report.charts.sweep_heatmap import Grid, measure_map, winners_map

# For curves that are not methods, so none of the methods' colours; dashes tell them apart as well.
_CURVE_COLOURS = ("#6a5fd0", "#e0703a", "#1fa3a3", "#c2548f", "#8a9a2b", "#5f7391")
_DASHES = ("solid", "dash", "dot", "dashdot")
_MOST_NAMED = 12  # curves whose findings are listed together


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    figure: Figure | None
    missing: str = "No point has been timed."
    room: tuple[str, ...] = ()  # what it asks of the page: "wide", "tall", or "dense" for words that need width


@dataclass(frozen=True)
class View:
    charts: tuple[Chart, ...]
    legend: tuple[tuple[str, str, str], ...]  # title, colour, dash
    findings: tuple[tuple[str, str], ...]  # the number of its mark, or its curve's label, and the sentence


def palette_of(experiment: str) -> Palette:
    """The dashboard's colours, for an experiment that this version knows."""
    return Palette(method.name for method in getattr(catalog().get(experiment), "methods", ()))


def views(series: SweepSeries) -> dict[str, Callable[[], View]]:
    """By label, the one to show first at the front. Points from different cards never share a line or a map."""
    found = curves(series.results, series.x)
    offered: dict[str, Callable[[], View]] = {}
    if len(series.axes) > 1:
        for label, grid in _grids(series).items():
            offered[f"Heatmap: {label}" if label else "Heatmap"] = partial(_maps, series, grid, found)
    if len(found) > 1:
        offered["Best method's curves"] = partial(_leaders, series, found)
    for curve in found:
        offered[f"Every method: {curve.label}" if curve.label else "Every method"] = partial(_methods, series, curve)
    return offered


def clicked(figure: Figure | None, click: Mapping[str, Any]) -> int | None:
    """The index, among the series' results, of a clicked point or cell. None for anything else."""
    point = click.get("point")
    steps = ["data", click.get("trace"), "customdata", *(point if isinstance(point, list) else [point])]
    found: Any = figure
    try:
        for step in steps:
            found = found[step]
    except (LookupError, TypeError):
        return None
    return found if type(found) is int else None


def _stops(series: SweepSeries, curve: Curve, pick: Callable[[Result], MethodResult | None]) -> tuple[Stop, ...]:
    index = {id(result): place for place, result in enumerate(series.results)}
    pairs = zip(curve.values, curve.results, strict=True)
    return tuple(Stop(value, index[id(result)], result, pick(result)) for value, result in pairs)


def _methods(series: SweepSeries, curve: Curve) -> View:
    palette, ruler = palette_of(curve.results[0].experiment), Ruler(series.x, series.axes[series.x])
    titles = {m.name: m.title or m.name for result in curve.results for m in result.methods if m.time}
    lines = [
        Line(title, palette[name], _stops(series, curve, partial(metrics.named, name=name)))
        for name, title in titles.items()
    ]
    if any(result.baseline for result in curve.results):
        lines.append(Line("NumPy", GREY, _stops(series, curve, _numpy)))
    if any(result.transfers for result in curve.results):
        lines.append(Line("Best, with transfers", "#5f7391", _stops(series, curve, _round_trip), "dash", ("time",)))
    charts, told = _curve_charts(series, lines, ruler, "each method"), findings(curve)
    changes = [finding for finding in told if finding.at is not None]
    if time := charts[0].figure:
        mark_findings(time, ruler, changes)
        idle = [s for s in _stops(series, curve, metrics.primary_method) if not any(m.time for m in s.result.methods)]
        mark_missing(time, ruler, idle)
    numbered = [(str(number), finding.text) for number, finding in enumerate(changes, 1)]
    return View(charts, _legend(lines), (*numbered, *(("", f.text) for f in told if f.at is None)))


def _leaders(series: SweepSeries, found: Sequence[Curve]) -> View:
    count = len(_CURVE_COLOURS)
    lines = [
        Line(
            curve.label,
            _CURVE_COLOURS[at % count],
            _stops(series, curve, metrics.primary_method),
            _DASHES[at // count % 4],
        )
        for at, curve in enumerate(found)
    ]
    charts = _curve_charts(series, lines, Ruler(series.x, series.axes[series.x]), "the best method at each point")
    return View(charts, _legend(lines), _changes(found))


def _curve_charts(series: SweepSeries, lines: Sequence[Line], ruler: Ruler, what: str) -> tuple[Chart, ...]:
    def chart(measure: Measure, caption: str, **details: Any) -> Chart:
        return Chart(measure.title, caption, curves_chart(lines, ruler, measure), **details)

    methods = [stop.method for line in lines for stop in line.stops if stop.method]
    spread = f"{'bands' if ruler.numeric else 'bars'} span 80% of calls"
    hollow = " · hollow: an estimate" * any(method.time and method.time.estimate for method in methods)
    exact = any(method.error and method.error.relative == 0 for method in methods)
    nothing = "Every answer matches NumPy exactly." if exact else "Nothing was compared with NumPy."
    return (
        chart(TIME, f"{what} · {spread}{hollow}", room=("wide",)),
        chart(measures.throughput(series.results), "higher is faster"),
        chart(ERROR, "in the Frobenius norm" + " · exact answers are not drawn" * exact, missing=nothing),
    )


def _maps(series: SweepSeries, grid: Grid, found: Sequence[Curve]) -> View:
    results = [result for _, result in grid.cells.values()]
    palette, about = palette_of(results[0].experiment), "of the best method at each point"
    charts = [
        Chart(TIME.title, about, measure_map(grid, TIME)),
        Chart("Best method", "the fastest that is right", winners_map(grid, palette), "No method was ok."),
        Chart("Throughput", about, measure_map(grid, measures.throughput(series.results))),
        Chart(ERROR.title, about, measure_map(grid, ERROR), "Every answer is exact, or was not checked."),
    ]
    if any(result.baseline for result in results):
        charts += [Chart(m.title, "blue: the GPU is ahead", measure_map(grid, m)) for m in (LEAD, TOTAL_LEAD)]
    winners = {m.name: m.title or m.name for r in results if (m := metrics.named(r, r.best))}
    legend = tuple((title, palette[name], "solid") for name, title in winners.items())
    inside = set(map(id, results))
    return View(
        tuple(replace(chart, room=grid.room) for chart in charts),
        legend,
        _changes([curve for curve in found if id(curve.results[0]) in inside]),
    )


def _grids(series: SweepSeries) -> dict[str, Grid]:
    x, y, *_ = series.axes
    devices, others = device_names(series.results), [name for name in varying(series.results) if name not in (x, y)]
    cells: dict[str, dict[tuple[str, str], tuple[int, Result]]] = {}
    for index, result in enumerate(series.results):
        settings = coordinates(result)
        rest = units.settings({name: settings.get(name) for name in others})
        label = ", ".join(filter(None, [rest, devices[device_key(result.device)] * (len(devices) > 1)]))
        cells.setdefault(label, {})[repr(settings[x]), repr(settings[y])] = (index, result)
    return {label: Grid({x: series.axes[x], y: series.axes[y]}, found) for label, found in cells.items()}


def _changes(found: Sequence[Curve]) -> tuple[tuple[str, str], ...]:
    """Curves of which the same is said share a line."""
    told: dict[str, list[str]] = {}
    for curve in found:
        told.setdefault(" ".join(finding.text for finding in findings(curve)), []).append(curve.label)
    lines = [
        ("; ".join(labels[:_MOST_NAMED]) + "; …" * (len(labels) > _MOST_NAMED), words)
        for words, labels in told.items()
        if words
    ]
    return tuple(lines[:_MOST_NAMED])


def _legend(lines: Sequence[Line]) -> tuple[tuple[str, str, str], ...]:
    return tuple((line.title, line.colour, line.dash) for line in lines)


def _numpy(result: Result) -> MethodResult | None:
    baseline = result.baseline
    return MethodResult(name="NumPy", status="ok", time=baseline.time, error=baseline.error) if baseline else None


def _round_trip(result: Result) -> MethodResult | None:
    method = metrics.named(result, result.best)
    total = metrics.end_to_end(result, method) if method else None
    if not (method and total and result.transfers):
        return None
    return method.replace(time=Time.of([total], estimate=result.transfers.estimate))
