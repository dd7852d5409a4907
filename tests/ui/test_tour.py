"""apps/tour.ipynb does what its text says."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import explorer

TOUR = Path(explorer.__file__).parents[1] / "apps" / "tour.ipynb"
VERDICTS = ["128: ok", "140: wrong", "5: ok", "128: ok", "140: ok"]  # before the fix, then after it
# Run after the tour's own cells.
EPILOGUE = """
assert {m.name: m.status for m in ui.wait().methods}["mine"] == "wrong"
assert ui.page.charts["error"].picker.widget.value == "mine"
worst = ui.session.state.run.error_maps["mine"].worst
ui.close()
inner, edge = worst[: len(worst) * 8 // 10, : len(worst) * 8 // 10], np.concatenate([worst[-1], worst[:, -1]])
assert np.median(edge) > 2 * np.median(inner) > 0.1
"""


def verdicts(printed):
    return re.findall(r"^\d+: \w+", printed, re.MULTILINE)


def test_the_tour_runs_in_a_jupyter_kernel(tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    monkeypatch.setenv(
        "JUPYTER_PATH", str(Path(explorer.__file__).parent / "server" / "jupyter")
    )  # this Python's kernel
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(TOUR, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(EPILOGUE))
    NotebookClient(notebook, timeout=200, store_widget_state=False).execute(cwd=str(tmp_path))
    outputs = {cell.id: cell.outputs for cell in notebook.cells if cell.cell_type == "code"}
    assert verdicts("".join(output.get("text", "") for cell in outputs.values() for output in cell)) == VERDICTS
    assert "application/vnd.jupyter.widget-view+json" in outputs["dashboard"][-1].data
    assert all("text/html" in outputs[name][-1].data for name in ("run", "ask"))


@pytest.mark.gpu
def test_the_tour_runs_its_raw_kernels_in_plain_python(capsys):
    cells = json.loads(TOUR.read_text(encoding="utf-8"))["cells"]
    names = {"__name__": "__main__"}
    for cell in cells:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), cell["id"], "exec"), names)
    exec(EPILOGUE, names)
    assert names["on_gpu"]
    assert verdicts(capsys.readouterr().out) == VERDICTS
    a, b = np.random.default_rng(0).normal(size=(2, 70, 70)).astype(np.float32)
    a, b = a[:37, :29].copy(), b[:29, :21].copy()
    np.testing.assert_allclose(names["fixed"](*map(sys.modules["cupy"].asarray, (a, b))).get(), a @ b, atol=1e-4)
