import itertools
import textwrap

import numpy as np
import pytest
import scipy.fft
import scipy.fftpack

import explorer
from explorer.profiling import calls, cell, recorder


class Recorded:
    def __init__(self, recording, namespace):
        self.recording, self.namespace = recording, namespace

    @property
    def sites(self):
        return sorted(calls.call_sites(self.recording), key=lambda site: site.place)

    @property
    def variant(self):
        (site,) = self.sites
        return site.variants[0]


@pytest.fixture(scope="session")
def record(tmp_path_factory):
    """Records code in this process. Unlike a notebook's cell, it leaves the functions that exist already alone."""
    numbers = itertools.count()
    base = tmp_path_factory.mktemp("recordings")

    def run(source, **variables):
        (folder := base / str(next(numbers))).mkdir()
        namespace = {"np": np, "scipy": scipy, "explorer": explorer, "__name__": "__main__", **variables}
        recording = recorder.Recorder(folder)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(cell, "_user_functions", list)
            patch.setattr("explorer.core.host.blas_threads", lambda: None)
            cell.run(textwrap.dedent(source).strip(), "script.py", namespace, recording, 0)
        return Recorded(recorder.load(folder), namespace)

    return run
