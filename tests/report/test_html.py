"""The HTML building blocks, and the report's independence of the dashboard."""

import subprocess
import sys

from explorer.report.html import join, tag
from tests.hostile import H100_FILE


def test_text_is_escaped_once_and_markup_is_kept():
    inner = tag("b", "", "<i>&", title='"><', hidden="")
    assert join([inner, "<"]) == '<b title="&#34;&gt;&lt;">&lt;i&gt;&amp;</b>&lt;'


def test_the_report_command_loads_no_widget_library(tmp_path):
    script = """
import sys
from explorer.cli import main
try:
    main()
finally:
    print("loaded:", [name for name in ("ipywidgets", "anywidget", "explorer.ui") if name in sys.modules])
"""
    command = [sys.executable, "-c", script, "report", str(H100_FILE), "--out", str(tmp_path / "r.html")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "loaded: []" in printed
    assert "GPU Explorer report" in (tmp_path / "r.html").read_text("utf-8")
