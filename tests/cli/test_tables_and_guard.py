"""`sweep --points` and `compare --fail-slower`: what they print, and their exit statuses."""

from pathlib import Path

import pytest

from explorer.io.history import to_jsonl
from tests.timings import job


def test_a_table_is_ranked_exported_resumed_and_reported(command, device):
    Path("layers.csv").write_text("Name;M;N;K;Count;Batch\nqkv;8;24;8;12;\nbad;8;x;8;1;\nhead;1;9;8;;2\n")
    line = f"sweep gemm --points layers.csv --dtype bf16 --device {device} --out r.jsonl --csv r.csv"
    first = command(line)
    assert first.status == 1
    assert "layers.csv, line 3 (bad): n must be a whole number; got 'x'." in first.err
    assert "The 2 rows that were timed take" in first.out
    Path("layers.csv").write_text(Path("layers.csv").read_text().replace("x", "16"))
    second = command(f"{line} --json")
    assert (second.status, "2 of 3 were there already" in second.err) == (0, True)
    assert {result["row"]["name"]: result["params"]["n"] for result in second.json} == {"qkv": 24, "bad": 16, "head": 9}
    assert "gemm,2,qkv,12,bfloat16," in Path("r.csv").read_text("utf-8")
    assert command("report r.jsonl").status == 0
    assert "The 3 rows take" in Path("r.html").read_text("utf-8")
    assert "there already" not in command(f"{line} --fresh").err


@pytest.mark.parametrize(
    ("mine", "words"),
    [(2.05, "Passed"), (2.4, "1.2× slower, 2.4 s against 2 s"), (("wrong", 2.0), "was ok, now wrong")],
)
def test_only_the_flag_changes_the_exit_status(command, mine, words):
    Path("old.jsonl").write_bytes(to_jsonl([job(8, cublas=1.0, mine=2.0), job(9, cublas=1.0)]))
    Path("new.jsonl").write_bytes(to_jsonl([job(8, cublas=1.0, mine=mine), job(9, cublas=1.0)]))
    ok = words == "Passed"
    assert command("compare old.jsonl new.jsonl").status == 0
    guarded = command("compare old.jsonl new.jsonl --fail-slower 10%")
    assert (guarded.status, words in guarded.out) == (int(not ok), True)
    printed = command("compare old.jsonl old.jsonl new.jsonl --fail-slower 10% --json")
    assert (printed.status, printed.json["ok"]) == (int(not ok), ok)
    assert [comparison["ok"] for comparison in printed.json["comparisons"]] == [True, ok]
    assert command("compare old.jsonl new.jsonl --fail-slower 10").status == 2
