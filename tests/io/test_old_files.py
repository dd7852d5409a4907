"""Files saved by the first release open with every value, and its sweeps resume.

The files in first-release/ were written on a CPU by commit 93588d3. Never regenerate them.

- generated.jsonl: the first two points of the sweep GENERATED.
- user-arrays.jsonl: the first two points of the sweep USER_ARRAYS. Its function ignores α, so it is wrong at α = 2.
- history/: a pinned run, a sweep with a skipped point, and a file that was opened under the name "before.jsonl".
"""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import explorer
from explorer.cli import main
from explorer.devices import open_device
from explorer.io.history import History
from tests.io.test_store import holds

OLD = Path(__file__).with_name("first-release")
GENERATED = {"size": [4, 8, 16], "dtype": "float64", "device": "cpu"}
USER_ARRAYS = {
    "a": np.arange(6.0).reshape(2, 3),
    "b": np.arange(12, dtype=np.int32).reshape(4, 3).T,
    "alpha": [1, 2, 3],
    "method": ["blas", "mine"],
    "extra": {"mine": np.matmul},
    "check": "full",
    "cache": "warm",
    "memory_limit": "1GiB",
    "device": "cpu",
}


def documents(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("path", sorted(OLD.rglob("*.jsonl")), ids=lambda path: path.name)
def test_an_old_file_loads_with_every_value_and_makes_a_report(path, tmp_path):
    with warnings.catch_warnings(action="error"):
        results = explorer.load(path)
    assert holds([result.to_dict() for result in results], documents(path))
    assert all(result.experiment in repr(result) for result in results)
    assert main(["report", str(path), "--out", str(tmp_path / "report.html")]) == 0


@pytest.mark.parametrize(("name", "arguments"), [("generated.jsonl", GENERATED), ("user-arrays.jsonl", USER_ARRAYS)])
def test_an_old_sweep_resumes_without_measuring_its_saved_points(tmp_path, name, arguments):
    saved = documents(OLD / name)
    for document in saved:  # a sweep resumes only on the same model of device
        document["device"]["name"] = open_device("cpu").info.name
    content = "".join(f"{json.dumps(document)}\n" for document in saved).encode()
    (out := tmp_path / name).write_bytes(content)
    unconfirmed = pytest.warns(UserWarning, match="no fingerprint of 'mine' at 2 of")
    with unconfirmed if "extra" in arguments else warnings.catch_warnings(action="error"):
        results = [result.to_dict() for result in explorer.sweep("gemm", out=out, **arguments)]
    assert [bool(result["sweep"]["functions"]) for result in results] == [False, False, "extra" in arguments]
    assert (len(saved), len(results)) == (2, 3)
    assert holds(results[:2], saved)
    assert out.read_bytes().startswith(content)
    assert documents(out)[2:] == results[2:]


def test_an_old_history_keeps_its_entries_names_and_pin(tmp_path, monkeypatch):
    shutil.copytree(OLD / "history", tmp_path / "history")
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path))
    entries = History().entries()
    assert [(entry.kind, entry.pinned, entry.name, len(entry.read())) for entry in entries] == [
        ("file", False, "before.jsonl", 1),
        ("sweep", False, "", 2),
        ("run", True, "", 1),
    ]
    assert all(holds([r.to_dict() for r in entry.read()], documents(entry.path)) for entry in entries)
