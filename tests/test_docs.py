"""The manual is true: its Python blocks and `gpu-explorer` lines run, and its links lead somewhere.

A page's examples run in order, in one empty folder and one namespace, as a reader would try them.
The API reference matches the docstrings, whose examples run too, and the tables of codes are complete.
"""

import doctest
import inspect
import os
import re
import runpy
import shlex
from pathlib import Path
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import explorer
import explorer.io.matrices  # defines the errors of the file readers
from explorer.cli import main
from explorer.core.records import MethodResult, SkipCode
from explorer.engine.request import OPTIONS
from explorer.profiling.records import Forecast, Line, Profile

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = runpy.run_path(str(ROOT / "docs" / "build_api.py"))

# A pattern that an example matches, and why it cannot run here.
NOT_RUN = {
    r"^gpu-explorer( lab)?( --files .*)?$": "starts a server",
    r"%pip install": "installs the package",
    r"display\(.*\nexplorer\.dashboard\(\)": "follows that installation, in a hosted notebook",
    r"^gpu-explorer profile .*script\.py": "needs the reader's own script",
    r"^gpu-explorer tune|explorer\.tune\(\)": "needs a GPU, for minutes",
    r"tcp://": "needs a cluster",
    r"--all-gpus|--device cuda": "needs a GPU",
    r"\.cu\b": "needs a GPU, and a kernel",
}


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def examples(page):
    """(is Python, line number, text) of each Python block, and of each command line in the other blocks."""
    for block in (token for token in tokens(page) if token.type in ("fence", "code_block")):
        first = block.map[0] + 1 + (block.type == "fence")
        if block.info == "python":
            yield True, first, block.content
            continue
        for number, line in enumerate(block.content.splitlines(), first):
            if line.split()[:1] == ["gpu-explorer"]:
                yield False, number, shlex.join(shlex.split(line, comments=True))


def runnable(page):
    return [example for example in examples(page) if not any(re.search(pattern, example[2]) for pattern in NOT_RUN)]


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [child.attrs.get("href") or child.attrs["src"] for child in inline if child.type in ("link_open", "image")]


def anchors(page):
    """As GitHub makes them from headings: lower case, no punctuation, hyphens for spaces, and repeats numbered."""
    parsed = tokens(page)
    titles = [parsed[i + 1].children for i, token in enumerate(parsed) if token.type == "heading_open"]
    slugs = [re.sub(r"[^\w\- ]", "", "".join(c.content for c in title).lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{n}" if (n := slugs[:i].count(slug)) else slug for i, slug in enumerate(slugs)}


def resolves(page, link):
    url = urlsplit(link)
    target = page.parent / unquote(url.path) if url.path else page
    return target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))


def documented_names(page, heading):
    """The names in backticks in the first column of the table under a heading."""
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE))))


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "history"))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for is_python, number, text in runnable(page):
        if is_python:  # the blank lines make a traceback point at the page's own line
            exec(compile("\n" * (number - 1) + text, str(page), "exec"), namespace)
        else:
            assert main(shlex.split(text)[1:]) == 0, f"{page.name}:{number}: {text}\n{capsys.readouterr().err}"


@pytest.mark.parametrize("pattern", NOT_RUN, ids=NOT_RUN.values())
def test_each_exception_is_still_needed(pattern):
    assert any(re.search(pattern, text) for page in PAGES for *_, text in examples(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links(page) if not urlsplit(link).scheme and not resolves(page, link)] == []


def test_the_readme_links_every_page():
    assert set(PAGES[1:]) <= {ROOT / urlsplit(link).path for link in links(PAGES[0])}


def test_the_api_reference_is_up_to_date():
    assert API["PAGE"].read_text(encoding="utf-8") == API["build"](), "Run: python docs/build_api.py"


@pytest.mark.parametrize("name", API["public_names"]())
def test_a_public_docstring_describes_every_parameter(name):
    value = API["find"](name)
    sections = API["sections"](value)
    if inspect.isclass(value):
        assert {"Attributes", "Examples"} <= set(sections)
        return
    if model := re.search(r"It takes the arguments of `(\w+)`", sections[""]):
        assert "Examples" in sections
        sections = API["sections"](API["find"](f"{name.rpartition('.')[0]}.{model[1]}"))
    assert {"Parameters", "Returns", "Raises", "Examples"} <= set(sections)
    parameters = {p.name for p in inspect.signature(value).parameters.values() if p.annotation != "Never"}
    options = set(OPTIONS) if name == "run" else set()
    assert parameters | options <= set(re.findall(r"^\**(\w+)", sections["Parameters"], re.MULTILINE))


@pytest.mark.parametrize("name", API["public_names"]())
def test_docstring_examples_give_the_output_shown(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path / "history"))
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(API["find"](name)), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert attempted > 0
    assert failed == 0


def test_every_error_code_is_documented():
    def codes(error):
        return {error.code}.union(*map(codes, error.__subclasses__()))

    assert documented_names("error-codes.md", "Error codes") == codes(explorer.ExplorerError)


def test_every_skip_code_is_documented():
    assert documented_names("error-codes.md", "Skip codes") == set(get_args(SkipCode))


@pytest.mark.parametrize(
    ("heading", "record"), [("Keys of a result", explorer.Result), ("Keys of a method", MethodResult)]
)
def test_every_key_of_a_result_is_documented(heading, record):
    assert documented_names("result-format.md", heading) == set(record.model_fields)


def test_every_key_of_a_profile_is_documented():
    keys = {*Profile.model_fields, *Line.model_fields, *Forecast.model_fields}
    assert documented_names("profiling.md", "JSON") == keys


def test_a_results_attributes_mirror_its_json():
    def mirrors(value, document):
        if isinstance(document, list):
            return all(mirrors(*pair) for pair in zip(value, document, strict=True))
        if isinstance(document, dict) and not isinstance(value, dict):
            return all(mirrors(getattr(value, key), inner) for key, inner in document.items())
        return value == document

    (result,) = explorer.sweep("gemm", size=[8], device="cpu")
    assert mirrors(result, result.to_dict())
