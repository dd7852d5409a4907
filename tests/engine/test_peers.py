"""The methods `torch` and `jax`."""

import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from explorer.devices import open_device
from explorer.engine import peers, select
from explorer.engine.request import parse
from explorer.experiments import catalog
from tests.harness import LAYOUTS, assert_all, checked, laid_out, statuses

JOBS = {
    "gemm": [
        {"dtype": "complex64", "trans_a": "C", "alpha": 1 + 2j, "beta": 0.5, "batch": 2},
        {"dtype": "bfloat16", "trans_b": "T"},
        {"dtype": "tf32"},
    ],
    "gemv": [{"dtype": "float64", "batch": 3}],
    "fft": [{"kind": "irfft", "norm": "ortho"}, {"dtype": "complex128", "batch": 3}],
    "sums": [{"weighted": True}],
    "scale": [{"dtype": "float16", "alpha": 1.5}],
    **{name: [{}] for name in ("gram", "chain", "permute", "fft_filter")},
}


@pytest.fixture(params=peers.TITLES)
def library(request):
    pytest.importorskip(request.param)
    return request.param


def test_every_experiment_with_these_methods_has_a_job_here():
    assert {name for name, experiment in catalog().items() if peers.methods(experiment)} == set(JOBS)


@pytest.mark.parametrize("experiment", JOBS)
def test_the_library_gives_a_correct_answer_in_the_jobs_dtype(library, device, experiment):
    for settings in JOBS[experiment]:
        result = checked(experiment, device, method=library, size=48, **settings)
        assert_all(result)
        assert result.output.dtype == checked(experiment, device, size=48, **settings).output.dtype
        assert result.versions[library] == version(library)


def test_it_is_timed_beside_a_built_in_method(library, device):
    plain = "cupy" if device == "cuda" else "numpy"
    result = explorer.run("gemm", size=256, device=device, method=[plain, library])
    ours, theirs = result.methods
    assert (ours.status, theirs.status, theirs.from_user) == ("ok", "ok", False)
    assert theirs.time.median_s > 0
    assert f'method="{library}"' in explorer.code(result, library)[0].text
    assert library == "torch" or theirs.time.clock == "wall"  # no event of ours can see JAX's stream


def test_compute_takes_any_layout_and_new_scalars(library, device):
    a = np.arange(12.0).reshape(3, 4)
    for alpha, layout in enumerate(LAYOUTS):
        view, _ = laid_out(a, layout, device)
        result = explorer.compute("gemm", a=view, b=view, trans_b=True, alpha=alpha, method=library, device=device)
        assert type(result) is type(view)
        assert to_host(result).tolist() == (alpha * a @ a.T).tolist()


def test_a_missing_library_is_skipped_or_rejected_with_the_reason(monkeypatch):
    monkeypatch.setattr(select, "find_spec", lambda name: None)
    result = checked("gemm", "cpu", size=8, method=["numpy", "jax"])
    assert [(m.name, m.skip_code) for m in result.methods] == [("numpy", ""), ("jax", "not_installed")]
    assert "jax" not in result.versions
    with pytest.raises(explorer.ExplorerError, match="PyTorch is not installed"):
        explorer.run("gemm", size=8, method="torch")


def test_a_users_function_may_still_be_called_torch():
    for method in (None, "torch"):
        result = checked("gemm", "cpu", size=8, method=method, extra={"torch": lambda a, b: a @ b + 1})
        assert [m.from_user for m in result.methods if m.name == "torch"] == [True]
        assert statuses(result)["torch"] == "wrong"


def test_a_library_is_not_imported_unless_it_is_named():
    script = "import explorer, sys; explorer.run('sums', size=8); print({'torch', 'jax'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


def test_with_an_alpha_of_zero_pytorchs_answer_is_on_the_operands_device():
    """Tensors on PyTorch's `meta` device hold no data, but they do not mix with CPU tensors, as a GPU's do not."""
    torch = pytest.importorskip("torch")
    request = parse("gemm", {"size": 3, "beta": 2})
    function = peers._torch(request.experiment, request.problem, open_device("cpu")).function
    assert function(*torch.ones(3, 3, 3, device="meta"), alpha=0, beta=2).device.type == "meta"
    assert function(*torch.ones(3, 3, 3), alpha=0, beta=2).tolist() == [[2.0] * 3] * 3
