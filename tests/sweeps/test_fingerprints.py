"""A function's fingerprint changes when its code is edited, and only then."""

import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

from explorer.sweeps.fingerprints import fingerprint

IMPORTS = "import functools, threading\nimport numpy as np\n"
SOURCE = """
SCALE, OPTIONS, WEIGHTS = 2, {"tile": 16}, np.ones(3)

@functools.cache
def depth(n):
    return depth(n - 1) if n else 7

class Kernel:
    def __init__(self, gain):
        self.gain = gain
    @property
    def offset(self):
        return 11
    def __call__(self, a):
        return a * self.gain + self.offset

def make(shift):
    kernel = Kernel(3)
    def product(a, b, power=1, *, order="C"):
        if order in {"C", "F", "A", "K"}:
            a = [kernel(row) * SCALE for row in a]
        return np.dot(a, b) ** power + shift + OPTIONS["tile"] + WEIGHTS + depth(1)
    return product

mine = functools.partial(make(5), order="F")
"""
EDITS = {
    "np.dot": "np.kron", "= 2,": "= 2.0,", "16": "32", "ones": "zeros", "else 7": "else 8", "11": "12",
    "a * self": "a / self", "Kernel(3)": "Kernel(4)", "power=1": "power=2", "make(5)": "make(6)", '"K"': '"X"',
    'order="F"': 'order="A"', "        return np": "            return np",
}  # fmt: skip


def define(*cells):
    namespace = {"__name__": "__main__"}
    for number, cell in enumerate(cells):
        exec(compile(cell, f"<cell {number}>", "exec"), namespace)
    return namespace["mine"]


@pytest.mark.parametrize(("old", "new"), EDITS.items())
def test_an_edit_changes_the_fingerprint(old, new):
    assert SOURCE.count(old) == 1
    assert fingerprint(define(IMPORTS, SOURCE.replace(old, new))) != fingerprint(define(IMPORTS, SOURCE))


def test_cells_comments_and_pickling_do_not_change_the_fingerprint():
    commented = SOURCE.replace(
        "        if order", '        """A docstring."""\n\n        # A comment.\n        if order'
    )
    functions = [define(IMPORTS, SOURCE), define(IMPORTS + SOURCE), define(IMPORTS, "unused = 1", commented)]
    assert len(set(map(fingerprint, functions))) == 1
    plain = define(IMPORTS, "SCALE = 2\ndef mine(a, b): return np.dot(a, b) * SCALE")
    assert fingerprint(cloudpickle.loads(cloudpickle.dumps(plain))) == fingerprint(plain)


@pytest.mark.parametrize("seed", ["1", "2"])
def test_another_process_gives_the_same_fingerprint(seed):
    sources = [SOURCE, "mine = np.matmul", "mine = np.dot", "lock = threading.Lock()\nmine = lambda a: lock and a"]
    script = IMPORTS + "from explorer.sweeps.fingerprints import fingerprint\n"
    script += "".join(f"{source}\nprint(fingerprint(mine))\n" for source in sources)
    environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(__file__).parents[2])}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()
    assert printed == [fingerprint(define(IMPORTS, source)) for source in sources]
    assert len(set(printed)) == len(sources)


def test_an_edit_in_the_users_own_module_changes_the_fingerprint(monkeypatch):
    monkeypatch.setitem(sys.modules, "helpers", helpers := type(sys)("helpers"))
    mine, found = define("import helpers\ndef mine(a, b): return helpers.product(a, b)"), []
    for source in ("def product(a, b): return a @ b", "def unused(): pass", "def product(a, b): return b @ a"):
        exec(source, vars(helpers))
        found.append(fingerprint(mine))
    assert found[0] == found[1] != found[2]


@pytest.mark.gpu
def test_a_cuda_kernels_source_is_part_of_the_fingerprint():
    source = """
import cupy
kernel = cupy.RawKernel('extern "C" __global__ void fill(float* x) { x[0] = 1; }', "fill")
def mine(x): kernel((1,), (1,), (x,))
"""
    assert (
        fingerprint(define(source)) == fingerprint(define(source)) != fingerprint(define(source.replace("= 1", "= 2")))
    )
