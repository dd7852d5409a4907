"""The HTML building blocks, and the report's independence of the dashboard."""

import re
import subprocess
import sys

from explorer.analysis.comparison import ResultGroup
from explorer.report import html_report
from explorer.report.html import join, tag
from tests.hostile import H100, H100_FILE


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


def test_every_class_in_the_report_has_a_style():
    page = html_report.report([ResultGroup("a", [*H100, H100[1].replace(sweep=None)]), ResultGroup("b", H100)])
    styles, body = page[: page.index("<body>")], page[page.index("<body>") : page.index("\n<script>")]
    used = {name for classes in re.findall(r'class="([^"]*)"', body) for name in classes.split()}
    assert "gx-panel" in used
    # Statuses without a colour of their own, and solid lines, use their base class's style.
    assert [name for name in used if f".{name}" not in styles and not name.startswith(("gx-is-", "gx-key-"))] == []
