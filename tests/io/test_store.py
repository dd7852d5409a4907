"""The results file, and its export as CSV."""

import copy
import csv
import io
import json
import math
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import explorer
from explorer.analysis.crossovers import sentences
from explorer.core import host
from explorer.core.errors import ReadError, WriteError
from explorer.core.records import ErrorMetrics
from explorer.io import csv_export, store

# Written on an H100 by `sweep gemm --size 16,128,1024,1000000 --method cublas,cupy --out FILE`. Never regenerate it.
FORMAT_1 = Path(__file__).with_name("results-format-1.jsonl")


@pytest.fixture(scope="module")
def result():
    return explorer.run("gemm", size=4, alpha=1 - 2j, dtype="complex64", device="cpu", method="blas")


@pytest.fixture
def file(tmp_path, result):
    for _ in range(2):
        store.append(tmp_path / "r.jsonl", result)
    return tmp_path / "r.jsonl"


def holds(document, older):
    if isinstance(older, dict):
        return all(key in document and holds(document[key], value) for key, value in older.items())
    if isinstance(older, list):
        return len(document) == len(older) and all(map(holds, document, older))
    return document == older


def test_a_stored_format_1_file_loads_with_every_value():
    results = explorer.load(FORMAT_1)
    assert holds([r.to_dict() for r in results], list(map(json.loads, FORMAT_1.read_text().splitlines())))
    assert [r.best for r in results] == ["cublas", "cublas", "cupy", None]
    assert all("H100" in repr(r) for r in results)
    assert sentences(results) == [
        "Without transfers, the GPU overtakes NumPy between size=16 and 128.",
        "With transfers, the GPU overtakes NumPy between size=128 and 1024.",
        "cuBLAS is fastest, or tied, at every point from size=16 to 1024.",
    ]
    header, *body = rows(results)
    assert [row[header.index("status")] for row in body] == ["ok", "ok", "baseline"] * 3 + ["skipped"] * 2


def test_a_result_comes_back_the_same_with_strict_json(tmp_path, result):
    error = ErrorMetrics(relative=math.inf, max_abs=math.nan, coverage=1, digits=0)
    odd = result.replace(methods=(result.methods[0].replace(error=error),), notes=("α\u2028\n",))
    store.append(tmp_path / "r.jsonl", odd)
    json.loads((tmp_path / "r.jsonl").read_text("ascii"), parse_constant=pytest.fail)
    (loaded,) = explorer.load(tmp_path / "r.jsonl")
    assert loaded.to_dict() == odd.to_dict()
    assert (loaded.methods[0].error.relative, loaded.output) == (math.inf, None)


@pytest.mark.parametrize("kept", [1, 5, 200, -2])
def test_only_a_truncated_line_is_left_out(file, result, kept):
    line = file.read_bytes().splitlines(keepends=True)[0]
    for whole in (0, 2):
        file.write_bytes(line * whole + line[:kept])
        assert len(store.prepare(file).results) == whole
        store.append(file, result)
        with pytest.warns(UserWarning, match=f"line {whole + 1} "):
            assert len(explorer.load(file)) == whole + 1


def test_two_processes_append_at_once(file):
    script = (
        "import sys, pathlib; from explorer.io import store; path = pathlib.Path(sys.argv[1]); "
        "result = store.read(path).results[0].replace(notes=[sys.argv[2] * 70_000]); print(flush=True); input()\n"
        "for _ in range(40): store.append(path, result)"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, file, mark], **pipes) for mark in "ab"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    assert [(writer.communicate(timeout=120), writer.returncode)[1] for writer in writers] == [0, 0]
    with warnings.catch_warnings(action="error"):
        assert sorted(r.notes[0] for r in explorer.load(file)[2:]) == ["a" * 70_000] * 40 + ["b" * 70_000] * 40


def test_a_newer_format_is_named_and_left_alone(file):
    file.write_text(content := file.read_text() + '{"format": 2, "job": {}}\n')
    for use in (explorer.load, lambda path: explorer.sweep("gemm", size=[4], out=path)):
        with pytest.raises(ReadError, match=r"format 2.*Upgrade"):
            use(file)
    assert file.read_text() == content


def test_keys_from_a_later_version_are_ignored(result):
    document = result.to_dict() | {"energy_j": 1}
    document["methods"][0]["time"]["mode_s"] = 1
    assert store.parse(json.dumps(document).encode(), "r").results[0].to_dict() == result.to_dict()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("shape", [lambda d: d, lambda d: [d]])
def test_what_json_printed_loads_but_is_never_appended_to(tmp_path, result, encoding, shape):
    (path := tmp_path / "r.json").write_text(json.dumps(shape(result.to_dict()), indent=2), encoding)
    assert [r.to_dict() for r in explorer.load(path)] == [result.to_dict()]
    with pytest.raises(WriteError, match="JSON Lines"):
        store.prepare(path)


@pytest.mark.parametrize(
    "content",
    [b"my notes\n", b"1,2\n3,4\n", b'{"a": 1}\n', b"\x93NUMPY\x01{", b"[" * 10**5, b"7", b'{"format": "A4"}\n'],
)
def test_another_kind_of_file_is_rejected_and_left_alone(tmp_path, content):
    (path := tmp_path / "precious").write_bytes(content)
    for use in (explorer.load, store.prepare):
        with pytest.raises(ReadError, match="not a results file"):
            use(path)
    assert path.read_bytes() == content


def test_missing_and_empty_files(tmp_path):
    for path in (tmp_path / "absent", tmp_path):
        with pytest.raises(ReadError, match=re.escape(str(path))):
            explorer.load(path)
    (tmp_path / "empty").touch()
    assert explorer.load(tmp_path / "empty") == []


@given(st.data())
def test_damage_to_one_line_never_touches_another(result, data):
    line = json.dumps(result.to_dict()).encode() + b"\n"
    start = data.draw(st.integers(14, len(line) - 1))
    damaged = line[:start] + data.draw(st.binary(max_size=4)) + line[start + data.draw(st.integers(0, 9)) : -1]
    first, *_, last = store.parse(line + damaged + b"\n" + line, "r").results
    assert first.to_dict() == last.to_dict() == result.to_dict()


@pytest.mark.parametrize("form", ["lines", "list", "indented"])
def test_a_file_is_read_without_holding_its_text(tmp_path, result, form):
    documents = [result.replace(notes=(f"{number:50000}",)).to_dict() for number in range(200)]
    text = json.dumps(documents, indent=2 if form == "indented" else None)
    (path := tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, documents)) if form == "lines" else text)
    assert [found.to_dict() for found in explorer.load(path)] == documents
    tracemalloc.start()
    try:
        kept = store.read(path, keep=lambda found: int(found.notes[0]) == 199).results
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [found.to_dict() for found in kept] == documents[199:]
    assert peak < path.stat().st_size / 4


def test_a_list_that_is_cut_short_is_rejected(result):
    with pytest.raises(ReadError, match="damaged at item 3"):
        store.parse(json.dumps([result.to_dict()] * 3).encode()[:-50], "r")


def test_running_out_of_memory_names_the_file_and_the_fix(file, monkeypatch):
    file.write_bytes(file.read_bytes() * 150)
    monkeypatch.setattr(host, "free_memory", lambda: 1000)
    with pytest.raises(explorer.ExplorerError, match=r"out of memory .* from .*r\.jsonl.*split") as caught:
        explorer.load(file)
    assert caught.value.code == "out_of_memory"


def test_a_copy_of_a_result_is_equal_to_it(file, result):
    error = ErrorMetrics(relative=math.nan, max_abs=math.nan, coverage=1, digits=0)
    with_nan = result.replace(methods=(result.methods[0].replace(error=error),))
    assert result.output.size > 1
    for original in (result, with_nan):
        copies = [copy.copy(original), copy.deepcopy(original), pickle.loads(pickle.dumps(original))]
        assert copies == [original] * 3
        assert {original, *copies} == {original}
    assert (pickle.loads(pickle.dumps(result)).output == result.output).all()
    assert explorer.load(file) == [result, result]
    assert result not in (with_nan, result.replace(notes=("Another.",)), result.to_dict(), None)


def test_function_names_and_errors_that_are_not_unicode_are_escaped(tmp_path):
    name, path = os.fsdecode(b"caf\xe9") if os.name == "posix" else "caf\udce9", tmp_path / "r.jsonl"

    def broken(a, b):
        raise OSError(name)

    arguments = {"device": "cpu", "method": [name, "broken"], "extra": {name: lambda a, b: a @ b, "broken": broken}}
    (result,) = explorer.sweep("gemm", size=[4], out=path, **arguments)
    assert (result.best, result.methods[0].name) == (r"caf\udce9",) * 2
    assert r"caf\udce9" in result.methods[1].reason
    assert explorer.load(path) == [result]
    for output in (repr(result).encode(), result._repr_html_().encode(), csv_export.to_csv([result])):
        assert rb"caf\udce9" in output


def rows(results, **dialect):
    return list(csv.reader(io.StringIO(csv_export.to_csv(results).decode("utf-8-sig"), newline=""), **dialect))


def test_csv_has_a_row_for_each_method_with_exact_numbers(result):
    header, *body = rows([result, explorer.run("fft", shape=(4, 8), device="cpu", method="numpy")])
    gemm, fft = (dict(zip(header, row, strict=True)) for row in body)
    assert float(gemm["median_s"]) == result.methods[0].time.median_s
    assert (gemm["alpha"], gemm["shape"], gemm["best"], gemm["status"]) == ("1-2j", "", "true", "ok")
    assert (fft["alpha"], fft["shape"], fft["method"]) == ("", "4x8", "numpy")


def test_csv_gives_the_operands_shapes_and_the_warnings(result):
    header, row = rows([result.replace(warnings=("The GPU was busy.",))])
    cells = dict(zip(header, row, strict=True))
    assert cells["warnings"] == "The GPU was busy."
    assert cells["operands"].startswith("a=generated ({}x{}) b=".format(*result.operands[0].shape))


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "x\r=1", "x\n=1", 'x";=1', "＝1"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_cell_is_a_formula(result, text, delimiter):
    method = result.methods[0].replace(name=text, reason=text)
    hostile = result.replace(
        experiment=text, params={text: text}, methods=(method,), device=result.device.replace(name=text), created=text
    )
    table = rows([hostile], delimiter=delimiter)
    assert len(table) == 2
    assert not [cell for row in table for cell in row if cell.lstrip(' "').startswith(tuple("=+-@＝"))]
