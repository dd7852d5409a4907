"""The history's folder."""

import pytest

import explorer
from explorer.io import history
from tests.hostile import H100


@pytest.fixture
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_DATA", str(tmp_path))
    return history.History()


def add(kept, kind):
    entry = kept.new(kind)
    entry.write(H100[:1], "a name")
    return entry


def test_the_oldest_runs_make_room_but_no_pin_sweep_or_other_file_does(kept, monkeypatch):
    monkeypatch.setitem(history.MAX_ENTRIES, "run", 3)
    sweep, pinned = add(kept, "sweep"), add(kept, "run")
    pinned.pin(True)
    (kept.folder / "mine.run.jsonl").touch()
    runs = [add(kept, "run") for _ in range(6)]
    assert history.History().entries() == [*runs[:2:-1], pinned, sweep]
    assert len(list(kept.folder.iterdir())) == 2 * 5 + 2


def test_old_plans_without_results_are_removed_and_take_no_sweeps_place(kept, monkeypatch):
    monkeypatch.setitem(history.MAX_ENTRIES, "sweep", 2)
    plan = history.SweepPlan(experiment="gemm", params={}, options={}, axes={"size": [16, 32]}, points=2)
    sweep = add(kept, "sweep")
    sweep.write_plan(plan)
    unused = []
    for _ in range(5):
        unused.append(kept.new("sweep"))
        unused[-1].write_plan(plan)
    assert (kept.entries(), sweep.plan) == ([sweep], plan)
    assert [entry.plan for entry in unused] == [None, None, plan, plan, plan]


def test_an_entry_is_an_ordinary_results_file(kept):
    assert explorer.load(add(kept, "file").path) == H100[:1]


def test_looking_makes_no_folder(kept):
    assert (kept.entries(), kept.folder.exists()) == ([], False)
