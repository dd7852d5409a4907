"""Commands replace only their own kind of output, and accept any file name."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.engine import pipeline
from tests.io.test_store import FORMAT_1

JOB = "gemm --device cpu --method blas"
WRITERS = {
    "out.csv": f"sweep {JOB} --size 4,5 --csv",
    "out.npy": f"run {JOB} --size 4 --save",
    "out.html": "report r.jsonl --out",
}
USERS_FILES = [
    b"m,n,k\n64,64,64\n",
    b"\xef\xbb\xbfexperiment,method\r\nmine,1\r\n",
    b"<!doctype html><title>My page</title>",
    b"\x93NUMPY\x01\x00v\x00{'descr': '|O', 'fortran_order': False, 'shape': (1,), }",
    b'{"format": "A4"}\n',
]


@pytest.fixture(autouse=True)
def results_file(command):
    Path("r.jsonl").write_bytes(FORMAT_1.read_bytes())


@pytest.mark.parametrize("content", USERS_FILES)
@pytest.mark.parametrize(
    ("name", "line"),
    [*WRITERS.items(), ("out.jsonl", f"sweep {JOB} --size 4,5 --out"), ("out.jsonl", "ask beta --record")],
)
def test_a_users_file_is_rejected_before_any_run(command, monkeypatch, name, line, content):
    monkeypatch.setattr(pipeline, "execute", lambda *_, **__: pytest.fail("A job was run."))
    Path(name).write_bytes(content)
    outcome = command(line, name)
    assert (outcome.status, outcome.out, Path(name).read_bytes()) == (2, "", content)
    assert outcome.err.splitlines()[-1].startswith(f"Error: {name} ")


@pytest.mark.parametrize(("name", "line"), WRITERS.items())
def test_an_empty_file_and_an_earlier_output_are_replaced(command, name, line):
    Path(name).touch()
    assert command(line, name).status == 0
    Path(name).write_bytes(Path(name).read_bytes() + b"earlier")
    assert command(line, name).status == 0
    assert not Path(name).read_bytes().endswith(b"earlier")


@pytest.mark.skipif(os.name != "posix", reason="It needs symbolic links.")
@pytest.mark.parametrize(("name", "line"), WRITERS.items())
def test_a_link_is_judged_by_its_target(command, name, line):
    Path(name).symlink_to("r.jsonl")
    assert (command(line, name).status, Path("r.jsonl").read_bytes()) == (2, FORMAT_1.read_bytes())


@pytest.mark.parametrize("name", ["out.csv", "out.npy"])
def test_a_file_that_appears_during_the_run_is_kept(command, monkeypatch, name):
    execute = pipeline.execute
    monkeypatch.setattr(pipeline, "execute", lambda *a, **k: Path(name).write_text("mine") and execute(*a, **k))
    assert (command(WRITERS[name], name).status, Path(name).read_text()) == (2, "mine")


def test_a_recording_with_a_users_notes_is_not_replaced(command):
    recorded = explorer.load("r.jsonl")[0].replace(recording=True)
    Path("r.jsonl").write_text(content := f"{recorded.model_dump_json()}\nMy notes\n", "utf-8")
    assert "lines that are not results" in command("ask beta --record r.jsonl").err
    assert Path("r.jsonl").read_text("utf-8") == content


def test_close_values_are_printed_and_exported_apart(command):
    outcome = command(f"sweep {JOB} --size 4 --alpha 1.0000001,1.0000002,1+1.0000001j --dtype complex64 --csv out.csv")
    for text in (outcome.out, Path("out.csv").read_text("utf-8")):
        assert all(value in text for value in ("1.0000001", "1.0000002", "1+1.0000001j"))


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems allow only Unicode file names.")
def test_file_names_that_are_not_utf8_work_in_every_command(command):
    name, shown = os.fsdecode(b"caf\xe9"), r"caf\udce9"
    np.save(f"{name}.npy", np.eye(2))
    job = f"{JOB} --a {name}.npy --b {name}.npy"
    assert command(f"run {job} --json").json["operands"][0]["source"] == f"{shown}.npy"
    assert command(f"plan {job} --json").json["fits"]
    assert shown in command(f"run {job} --code --save {name}2.npy").out
    assert len(command(f"sweep {job} --alpha 1,2 --json --out {name}.jsonl --csv {name}.csv").json) == 2
    assert "2 of 2 were there already" in command(f"sweep {job} --alpha 1,2 --out {name}.jsonl").err
    assert shown in command(f"compare {name}.jsonl {name}.jsonl").out
    assert command(f"report {name}.jsonl").status == 0
    assert all(shown in Path(name + suffix).read_text("utf-8") for suffix in (".csv", ".html"))
