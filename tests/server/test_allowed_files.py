"""Which files `--files` offers, and under which names."""

import os

import numpy as np
import pytest

import explorer
from explorer.server import allowed_files
from explorer.ui.inputs.model import InputChoice


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_EXPLORER_FILES", "")
    monkeypatch.chdir(tmp_path)


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_folder_offers_its_matrix_files_once_each_under_distinct_names(tmp_path):
    shown = {
        "B.CSV": "B.CSV",
        "data/a.npy": "a.npy",
        "w.mtx.gz": "w.mtx.gz",
        "one/in/a.npy": "one/in/a.npy",
        "two/in/a.npy": "two/in/a.npy",
    }
    create(tmp_path / "data", *shown.values(), "script.py", ".hidden.npy", ".git/c.npy")
    allowed_files.offer(["data", "data/one/../a.npy"])
    assert allowed_files.offered() == {name: tmp_path / "data" / path for name, path in shown.items()}


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_links_out_of_a_folder_and_files_added_later_are_not_offered(tmp_path):
    create(tmp_path, "data/a.npy", "private/b.npy")
    links = {"same.npy": "a.npy", "out.npy": "../private/b.npy", "sub": "../private", "loop.npy": "loop.npy"}
    for name, target in links.items():
        (tmp_path / "data" / name).symlink_to(target)
    allowed_files.offer(["data"])
    create(tmp_path, "data/later.npy")
    assert list(allowed_files.offered()) == ["a.npy", "same.npy"]


def test_a_folder_with_too_many_files_is_rejected(tmp_path):
    create(tmp_path, *(f"{number}.npy" for number in range(501)))
    with pytest.raises(explorer.ExplorerError, match="more files than the page can list"):
        allowed_files.offer(["."])


def test_the_result_tells_files_of_one_name_apart(tmp_path):
    for value, name in enumerate(("one", "two"), 2):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "x.npy", np.full((1, 1), float(value)))
    allowed_files.offer(["."])
    ui = explorer.dashboard("gemm", size=4, device="cpu")
    try:
        inputs = ui.page.inputs.model
        with ui.session.lock:
            for operand, source in zip("ab", inputs.sources, strict=True):
                inputs.choose(inputs.operands[operand], InputChoice(source))
        result = ui.wait()
    finally:
        ui.close()
    assert ([operand.source for operand in result.operands], result.output.item()) == (["one/x.npy", "two/x.npy"], 6)
