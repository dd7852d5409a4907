"""Instrumented code behaves as the original does, and its calls are counted in bounded memory."""

import gc
import pickle
import subprocess
import sys
import traceback
import warnings
import weakref

import cloudpickle
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse

from explorer.profiling import functions, recorder

A = np.arange(9.0).reshape(3, 3) + np.eye(3)


def counts(recorded):
    return [(site.place.span[0], site.function, site.calls) for site in recorded.sites]


def test_every_way_to_name_a_function_is_seen(record):
    source = """
        import operator, numpy
        from numpy import dot
        from scipy.fft import rfft as transform
        from numpy.linalg import *
        def apply(f, x):
            return f(x)
        class Model:
            y = dot(A, A)
        numpy.tensordot(A, A), A.dot(A), operator.matmul(A, A)
        transform(A), multi_dot([A, A, A])
        apply(np.fft.ifft, A), apply(np.fft.ifft, A), apply(abs, A), apply(sum, A)
        list(map(np.fft.fft, A))
        scipy.linalg.expm(A), scipy.signal.fftconvolve(A, A), solve(A, A)
        def add_jitter(x):
            Model.op = np.matmul
            return Model.op(x, x)
        add_jitter(A @ A)
    """
    assert counts(record(source, A=A)) == [
        (6, "numpy.fft.ifft", 2), (8, "numpy.dot", 1),
        (9, "numpy.tensordot", 1), (9, "ndarray.dot", 1), (9, "operator.matmul", 1),
        (10, "scipy.fft.rfft", 1), (10, "numpy.linalg.multi_dot", 1), (12, "numpy.fft.fft", 3),
        (13, "scipy.linalg.expm", 1), (13, "scipy.signal.fftconvolve", 1), (13, "numpy.linalg.solve", 1),
        (16, "numpy.matmul", 1), (17, "@", 1),
    ]  # fmt: skip


def test_every_listed_function_exists_and_is_recognised():
    listed = sorted(functions.PRODUCTS | functions.TRANSFORMS | functions.NOT_COVERED)
    for name in listed:
        module, _, attribute = name.rpartition(".")
        function = getattr(__import__(module, fromlist=[attribute]), attribute)
        assert functions.identify(function) == name
        assert recorder.Site().watch(function) is not function


def test_other_code_is_left_alone(record):
    source = """
        from __future__ import annotations
        class Vector:
            def dot(self, other): return "mine"
        class Child(Vector):
            def dot(self, other): return super().dot(other)
        def fft(x: A @ A) -> np.dot(A, A): return sorted(locals())
        def njit(function): return function
        @njit
        def compiled(a): return a @ a
        def slow(a): return a @ a
        fast = njit(slow)
        seen = Child().dot(1), fft(1), fft.__annotations__, compiled.__code__.co_names, fast.__code__.co_names
    """
    recorded = record(source, A=A)
    assert recorded.namespace["seen"] == ("mine", ["x"], {"x": "A @ A", "return": "np.dot(A, A)"}, (), ())
    assert counts(recorded) == []


def test_operands_are_evaluated_once_and_in_order(record):
    source = """
        order = []
        def get(name):
            order.append(name)
            return A.copy()
        get("a") @ get("b") @ get("c")
        get("d").dot(get("e"), out=get("f"))
        get("g")[:] @= get("h")
        def steps():
            yield (yield) @ (yield)
        generator = steps()
        last = [generator.send(value) for value in (None, A, 2 * A)][-1]
    """
    namespace = record(source, A=A).namespace
    assert namespace["order"] == list("abcdefgh")
    np.testing.assert_array_equal(namespace["last"], 2 * A @ A)


@pytest.mark.parametrize("code", ["A @ A[:2]", "np.dot(A,\n  A[:2])", "np.linalg.solve(0 * A, A)", "A.dot(b=1, c=2)"])
def test_an_error_has_the_traceback_that_it_would_have_had(record, code):
    source = f"try:\n y = 1 + {code}\nexcept Exception as error:\n caught = error"
    exec(compile(source, "script.py", "exec"), plain := {"np": np, "A": A})
    recorded = record(source, A=A)

    def places(error):
        return [
            (f.filename, f.name, f.lineno, f.end_lineno, f.colno) for f in traceback.extract_tb(error.__traceback__)
        ]

    assert (repr(recorded.namespace["caught"]), places(recorded.namespace["caught"])) == (
        repr(plain["caught"]),
        places(plain["caught"]),
    )
    assert counts(recorded) == []


def test_a_warning_names_the_users_line(record):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        record("\nx = 1\ny = A @ A", A=np.full((2, 2), 1e300))
    assert [(w.filename, w.lineno, w.category) for w in caught] == [("script.py", 2, RuntimeWarning)]


def test_no_array_is_kept_alive(record):
    source = """
        def use(x):
            x @ x, x.dot(x), np.fft.fft(x), np.linalg.multi_dot([x, x, x]), np.einsum("ij,jk", x, x)
            method = x.sum
            method()
            try:
                x @ x[:1]
            except ValueError:
                pass
            return weakref.ref(x)
        is_freed = use(np.ones((3, 3)))() is None
    """
    gc.disable()
    try:
        assert record(source, weakref=weakref).namespace["is_freed"]
    finally:
        gc.enable()


def test_the_recording_does_not_grow_with_the_calls_and_loses_none(record):
    few, many = (record(f"for n in range(1, {last}):\n x = np.ones(n)\n x @ x") for last in (100, 2000))
    assert len(pickle.dumps(many.recording)) < 1.1 * len(pickle.dumps(few.recording))
    (site,) = many.sites
    assert (site.calls, len(site.variants)) == (1999, recorder.MAX_GROUPS)


def test_a_slow_call_is_kept_however_many_shapes_came_before(record):
    source = """
        class Slow:
            def __matmul__(self, other):
                __import__("time").sleep(0.05)
        for x in [*map(np.ones, range(1, 50)), Slow()]:
            x @ x
    """
    assert any("Slow" in note for variant in record(source).sites[0].variants for note in variant.notes)


def test_small_operands_are_kept_as_they_were_before_the_call(record, monkeypatch):
    monkeypatch.setattr(recorder, "SAMPLE_BYTES", 2 * A.nbytes)
    small, large = record("x = A.copy()\nx @= A\nnp.ones((4, 4)) @ np.ones(4)", A=A).sites
    np.testing.assert_array_equal(small.variants[0].arrays[0].values(None), A)
    assert [view.sample for view in large.variants[0].arrays] == [None, None]


def test_nested_and_concurrent_calls_are_not_counted_twice(record):
    source = """
        import threading, time
        class Slow:
            def __init__(self, inner=None): self.inner = inner
            def __matmul__(self, other): return self.inner @ other if self.inner else time.sleep(0.02)
        threads = [threading.Thread(target=lambda: Slow(Slow()) @ 1) for _ in range(8)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    start = recorder.perf_counter()
    sites = record(source).sites
    assert [site.calls for site in sites] == [8, 8]
    assert 0.02 <= sum(site.seconds for site in sites) <= recorder.perf_counter() - start


def test_a_function_still_works_in_another_process(record):
    function = record("def f(a):\n for _ in range(1):\n  return np.dot(a @ a, a)").namespace["f"]
    program = "import pickle, sys; f, a = pickle.load(sys.stdin.buffer); print(f(a).sum())"
    sent = cloudpickle.dumps((function, A))
    assert float(subprocess.check_output([sys.executable, "-c", program], input=sent)) == (A @ A @ A).sum()


def test_a_sparse_product_is_recorded_as_not_covered(record):
    sites = record("S @ A\nS.dot(A)", S=scipy.sparse.csr_array(A), A=A).sites
    assert [site.variants[0].notes for site in sites] == 2 * [
        ["Only NumPy arrays are covered, and the type of S is scipy.csr_array."]
    ]
