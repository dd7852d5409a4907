"""Results as plotly figures: pure functions that return the dictionaries that plotly takes.

They are plain dictionaries because validating a `plotly.graph_objects.Figure` takes longer than one frame of a
live chart. Backgrounds are clear and the colours suit light and dark pages alike.
"""

from explorer.report.charts.accuracy import digits_chart
from explorer.report.charts.breakdown import breakdown_chart
from explorer.report.charts.output import error_caption, error_chart, output_caption, output_chart
from explorer.report.charts.roofline import peaks_chart, roofline_chart
from explorer.report.charts.style import GREY, Figure, Palette
from explorer.report.charts.timing import methods_chart, samples_chart

__all__ = [
    "GREY",
    "Figure",
    "Palette",
    "breakdown_chart",
    "digits_chart",
    "error_caption",
    "error_chart",
    "methods_chart",
    "output_caption",
    "output_chart",
    "peaks_chart",
    "roofline_chart",
    "samples_chart",
]
