"""gemm, gemv, gram, chain and sums: every method against NumPy, on seeded random shapes, strides and dtypes.

The operands are small integers, so every sum is exact and one misplaced element shows in any dtype.
"""

import functools
import itertools
import math
import zlib

import numpy as np
import pytest

import explorer
from explorer.core.arrays import to_host
from explorer.core.dtypes import GEMM_DTYPES, PRECISIONS
from explorer.devices import open_device
from explorer.experiments import chain, find
from tests.harness import LAYOUTS, answers, assert_all, checked, laid_out, statuses


def integers(rng, shape, dtype, top=2):
    values = rng.integers(-top, top + 1, (2, *shape))
    return values[0] + 1j * values[1] if PRECISIONS[dtype].is_complex else values[0].astype(float)


def op(x, trans):
    return x if trans == "N" else x.swapaxes(-1, -2).conj() if trans == "C" else x.swapaxes(-1, -2)


def sizes(rng, count, top):
    return [int(2 ** rng.uniform(0, np.log2(top + 1))) for _ in range(count)]


def batches(rng, count):
    """Batch axes for `count` operands, which broadcast."""
    full = [(), (int(rng.integers(2, 300)),), (3, 4), (2, 3, 2)][rng.integers(4)]
    return [[full, full, (), tuple(rng.choice([1, n]) for n in full)][rng.integers(4)] for _ in range(count)]


def scalars(rng, dtype):
    twist = 1j if PRECISIONS[dtype].is_complex else 0
    return [(1.0, 0.0), (-2.0 + twist, 0.0), (0.5, 2.0 - twist)][rng.integers(3)]


def draw_gemm(rng, dtype):
    (m, n, k), (ta, tb), (ba, bb) = sizes(rng, 3, rng.choice([12, 90])), rng.choice(list("NTC"), 2), batches(rng, 2)
    a, b = integers(rng, (*ba, m, k), dtype), integers(rng, (*bb, k, n), dtype)
    alpha, beta = scalars(rng, dtype)
    c = integers(rng, (a @ b).shape[-rng.integers(1, 5) :], dtype)
    settings = {"alpha": alpha, "beta": beta, "trans_a": ta, "trans_b": tb, "tile": int(rng.choice([8, 16, 32]))}
    return {"a": op(a, ta), "b": op(b, tb), "c": c}, settings, alpha * (a @ b) + beta * c


def draw_gemv(rng, dtype):
    m, n = rng.permutation([*sizes(rng, 1, 70), *sizes(rng, 1, 9000)])
    (ba, bx), trans = batches(rng, 2) if m * n < 1000 else [(), ()], rng.choice(list("NTC"))
    a, x = integers(rng, (*ba, m, n), dtype), integers(rng, (*bx, n), dtype)
    product, (alpha, beta) = (a @ x[..., None])[..., 0], scalars(rng, dtype)
    y = integers(rng, product.shape, dtype)
    return (
        {"a": op(a, trans), "x": x, "y": y},
        {"alpha": alpha, "beta": beta, "trans": trans},
        alpha * product + beta * y,
    )


def draw_gram(rng, dtype):
    stack, side = [(), (), (1,), (3,), (2, 2)][rng.integers(5)], rng.choice(["inner", "outer"])
    a = integers(rng, (*stack, *sizes(rng, 1, 9000), *sizes(rng, 1, 70)), dtype, 1)
    return {"a": a if side == "inner" else op(a, "C")}, {"side": side}, op(a, "C") @ a


def draw_chain(rng, dtype):
    count = rng.integers(2, 6)
    dims = sizes(rng, count + 1, 4 if PRECISIONS[dtype].arithmetic.tensor_cores else 20)
    matrices = [integers(rng, (*batch, *dims[i : i + 2]), dtype, 1) for i, batch in enumerate(batches(rng, count))]
    return {"matrices": matrices}, {}, functools.reduce(np.matmul, matrices)


def draw_sums(rng, dtype):
    a, axis = integers(rng, rng.permutation([*sizes(rng, 1, 300), *sizes(rng, 1, 3000)]), dtype, 1), rng.integers(2)
    if rng.integers(2):
        return {"a": a}, {"axis": axis}, a.sum(axis)
    weights = integers(rng, (a.shape[axis],), dtype, 1)
    return {"a": a, "weights": weights}, {"axis": axis}, a @ weights if axis else weights @ a


DRAWS = {"gemm": draw_gemm, "gemv": draw_gemv, "gram": draw_gram, "chain": draw_chain, "sums": draw_sums}


def check_every_method(experiment, dtype, device, rng):
    values, settings, expected = DRAWS[experiment](rng, dtype)

    def place(x):
        if isinstance(x, list):
            return [place(item) for item in x]
        layout = rng.choice(["c", "transposed", "stepped", "flipped", *LAYOUTS])
        return laid_out(x.astype(PRECISIONS[dtype].storage), layout, device)[0]

    arguments = {**{name: place(x) for name, x in values.items()}, **settings, "dtype": dtype, "device": device}
    methods = [method.name for method in explorer.plan(experiment, **arguments).methods if not method.skip]
    assert methods
    for method in methods:
        if method == "cupy" and PRECISIONS[dtype].is_16bit:
            continue  # it rounds to 16 bits between its steps; the contract tests check it with a tolerance
        with open_device(device).nan_filled():
            output = to_host(explorer.compute(experiment, method=method, **arguments))
        exact = expected.astype(PRECISIONS[dtype].storage)
        np.testing.assert_array_equal(
            output.astype(complex), exact.astype(complex), f"{method} {settings}", strict=True
        )


@pytest.mark.parametrize(
    ("experiment", "dtype"),
    [(name, dtype) for name in DRAWS for dtype in GEMM_DTYPES if (name, dtype) != ("sums", "tf32")],
)
def test_random_shapes_and_strides(experiment, dtype, device):
    rng = np.random.default_rng(zlib.crc32(f"{experiment} {dtype}".encode()))
    for _ in range(10):
        check_every_method(experiment, dtype, device, rng)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(9, 8, 8), (8, 9, 8), (8, 8, 9), (9, 7, 11)])
@pytest.mark.parametrize("stacks", [((), ()), ((3,), (3,)), ((), (3,)), ((2, 3), (3,)), ((2, 1, 2), (3, 1))])
def test_padding_of_either_operand_in_any_layout(sizes, stacks):
    (m, n, k), rng = sizes, np.random.default_rng(0)
    a, b = (integers(rng, shape, "float16").astype("e") for shape in ((*stacks[0], m, k), (*stacks[1], k, n)))
    c = integers(rng, (a @ b).shape, "float16").astype("e")
    for layout, beta in itertools.product(("c", "transposed", *LAYOUTS), (0, 2)):
        placed = {name: laid_out(x, layout, "cuda")[0] for name, x in zip("abc", (a, b, c), strict=True)}
        with open_device("cuda").nan_filled():
            output = explorer.compute("gemm", **placed, beta=beta, method="padded")
        np.testing.assert_array_equal(to_host(output), a @ b + beta * c, f"{layout} {beta}")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
def test_column_sums_are_exact_in_every_shape_of_block_sanitized(dtype):
    """A thread for each sum, wide blocks, narrow blocks, and sums that are split between blocks."""
    rng = np.random.default_rng(0)
    for m, n in [(8, 1001), (9, 1001), (19, 4418), (122, 1858), (300, 301), (700, 24), (769, 130)]:
        a, x = (integers(rng, shape, dtype).astype(dtype) for shape in ((m, n), (m,)))
        with open_device("cuda").nan_filled():
            output = explorer.compute("gemv", a=a, x=x, trans="T", method="skinny", device="cuda")
        np.testing.assert_array_equal(to_host(output), (x.astype(complex) @ a), f"{m}×{n}")


KERNEL_JOBS = [
    ("gemm", "small", {"size": 3, "batch": 1001, "beta": 0.5}),
    ("gemm", "small", {"size": 16, "batch": 70, "dtype": "float16", "trans_a": "T"}),
    ("gemm", "blocked", {"size": 65, "batch": 7, "dtype": "float16"}),
    ("gemm", "blocked", {"m": 5, "n": 3, "k": 20_001, "beta": 1}),
    ("gemv", "blocked", {"m": 19, "n": 33, "batch": 100, "dtype": "float64"}),
    ("gram", "blocked", {"rows": 5001, "cols": 70, "dtype": "complex64"}),
    ("gemm", "tiled", {"m": 33, "n": 17, "k": 45, "batch": 2}),
    ("gemm", "naive", {"m": 33, "n": 17, "k": 45}),
    # Not 16-bit: racecheck itself crashes in cuBLAS's 16-bit Hopper kernels, under plain CuPy too.
    ("gemm", "padded", {"m": 33, "n": 17, "k": 45, "beta": 1}),
    ("gemm", "pointer_array", {"size": 5, "batch": 300}),
    ("gemv", "skinny", {"m": 5001, "n": 3}),
    ("gemv", "skinny", {"m": 3, "n": 50_001, "beta": 2}),
    ("gram", "kernel", {"rows": 20_001, "cols": 3, "dtype": "float64"}),
    ("gram", "kernel", {"rows": 3001, "cols": 19, "dtype": "complex128"}),
    ("gram", "syrk", {"rows": 50, "cols": 45, "dtype": "complex64"}),
    ("chain", "fused", {"dims": (5, 8, 3, 7, 4), "batch": 333}),
    ("sums", "kernel", {"m": 701, "n": 301}),
    ("sums", "kernel", {"m": 701, "n": 301, "axis": 1, "weighted": True}),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("experiment", "method", "params"), KERNEL_JOBS)
def test_kernels_give_the_same_bits_sanitized(experiment, method, params):
    """Small enough to run under compute-sanitizer."""
    found, gpu = find(experiment), open_device("cuda")
    job, rng = found.describe(params, {}), np.random.default_rng(0)
    operands = [rng.standard_normal(spec.shape).astype(spec.dtype) for spec in job.inputs.values()]
    call = found.prepare(next(m for m in found.methods if m.name == method), job, gpu)
    first, *later = (to_host(call(*map(gpu.to_device, operands))) for _ in range(3))
    assert found.checker(job, operands, gpu.query(), True).check(first).status == "ok"
    assert all(first.tobytes() == other.tobytes() for other in later)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("experiment", "method", "shapes", "settings", "each"),
    [
        ("gemm", "small", {"a": (34_000_000, 8, 8), "b": (8, 8)}, {}, 8),
        ("gemm", "blocked", {"a": (34_000_000, 8, 8), "b": (8, 8)}, {}, 8),
        ("gemm", "blocked", {"a": (520_000, 65, 65), "b": (520_000, 65, 3)}, {}, 65),
        ("gemv", "skinny", {"a": (720_000_000, 3), "x": (3,)}, {}, 3),
        ("sums", "kernel", {"a": (2_200_000, 1000)}, {"axis": 1}, 1000),
    ],
)
def test_offsets_above_2_to_the_31(experiment, method, shapes, settings, each):
    gpu = open_device("cuda")
    if gpu.query().free_bytes < 14e9:
        pytest.skip("needs 14 GB of free GPU memory")
    operands = {name: gpu.xp.ones(shape, "float16") for name, shape in shapes.items()}
    operands["a"][-1] = 2
    output = explorer.compute(experiment, method=method, **operands, **settings)
    assert bool((output[:-1] == each).all())
    assert bool((output[-1] == 2 * each).all())
    del operands, output
    gpu.release()


def test_the_outer_product_of_a_tall_matrix_is_rejected_with_the_alternatives(device):
    with pytest.raises(explorer.ExplorerError) as rejection:
        explorer.run("gram", rows=800_000, cols=3, side="outer", dtype="float64", device=device)
    for words in ("5.12 TB", "3×3 inner", "different matrix", "blocks of its rows", "A·(Aᴴ·x)"):
        assert words in str(rejection.value)


@pytest.mark.parametrize("side", ["inner", "outer"])
def test_gram_of_a_stack_is_checked_for_every_method(side, device):
    a = np.random.default_rng(0).standard_normal((2, 9, 20, 6)).view(complex)
    result = checked("gram", device, a=a, side=side)
    assert_all(result)
    np.testing.assert_allclose(result.output, op(a, "C") @ a if side == "inner" else a @ op(a, "C"), atol=1e-12)


def fewest_terms(shapes):
    """The textbook recursion for the cheapest order of a chain."""

    @functools.cache
    def cost(i, j):
        outputs = math.prod(np.broadcast_shapes(*(s[:-2] for s in shapes[i:j]))) * shapes[i][-2] * shapes[j - 1][-1]
        return min((cost(i, k) + cost(k, j) + outputs * shapes[k][-2] for k in range(i + 1, j)), default=0)

    return cost(0, len(shapes))


def test_the_order_of_a_short_chain_is_the_cheapest():
    rng, batches = np.random.default_rng(0), [(), (), (1,), (5,), (3, 1), (3, 5)]
    for _ in range(100):
        dims = rng.integers(1, 40, rng.integers(3, 12)).tolist()
        shapes = tuple((*batches[rng.integers(6)], *sides) for sides in itertools.pairwise(dims))
        assert chain.cheapest(shapes).terms == fewest_terms(shapes)


@pytest.mark.parametrize("narrowest", [0, 60, 135])
def test_the_order_of_a_long_chain_is_nearly_the_cheapest(device, narrowest):
    rng = np.random.default_rng(1)
    dims = rng.integers(5, 12, 136).tolist()
    dims[narrowest] = 2
    shapes = tuple(itertools.pairwise(dims))
    assert chain.cheapest(shapes).terms <= 1.02 * fewest_terms(shapes)
    matrices = [rng.random(shape) / shape[1] * 2 for shape in shapes]
    output = to_host(explorer.compute("chain", matrices=matrices, device=device))
    np.testing.assert_allclose(output, functools.reduce(np.matmul, matrices), rtol=1e-12)


@pytest.mark.parametrize("layout", ["c", *LAYOUTS])
@pytest.mark.parametrize(("axis", "zeros"), [(0, 0), (1, 0), (0, 40), (1, 40)])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_infinity_survives_a_sum(device, dtype, axis, zeros, layout):
    values = np.array([[complex(np.inf, 1), 1], [1, 1], *[[0, 0]] * zeros], dtype)
    a = laid_out(values.T if axis else values, layout, device)[0]
    for output in answers("sums", device, a=a, axis=axis).values():
        assert output.tolist() == [complex(np.inf, 1), 2]
    result = checked("sums", device, a=a, axis=axis, extra={"nan": lambda a: np.array([np.nan, 2], dtype)})
    assert {name: status for name, status in statuses(result).items() if status != "ok"} == {"nan": "wrong"}


def test_a_chain_shows_its_cheapest_order_and_its_flops(device):
    notes = {m.name: m.note for m in explorer.run("chain", dims=(100, 2, 100, 2), device=device).methods}
    assert notes["cheapest"] == "A·(B·C): 1.6 kFLOP."
    assert notes["left_to_right"] == "(A·B)·C: 80 kFLOP."


def test_a_long_chain_keeps_its_order(device):
    rng = np.random.default_rng(0)
    matrices = [np.eye(4)[rng.permutation(4)] for _ in range(150)]
    product = explorer.compute("chain", matrices=matrices, device=device)
    np.testing.assert_array_equal(product, functools.reduce(np.matmul, matrices))


@pytest.mark.parametrize(
    ("experiment", "operands", "shape"),
    [
        ("gram", {"a": np.ones((0, 3))}, (3, 3)),
        ("gram", {"a": np.ones((0, 5, 3))}, (0, 3, 3)),
        ("sums", {"a": np.ones((0, 3))}, (3,)),
        ("chain", {"matrices": [np.ones((2, 3)), np.ones((3, 0)), np.ones((0, 4))]}, (2, 4)),
    ],
)
def test_a_sum_of_no_terms_is_zero(experiment, operands, shape, device):
    result = explorer.run(experiment, **operands, device=device)
    np.testing.assert_array_equal(result.output, np.zeros(shape), strict=True)
    assert {method.status for method in result.methods} <= {"ok", "skipped"}


@pytest.mark.parametrize(
    ("experiment", "arguments", "words"),
    [
        ("chain", {"dims": (3, 3)}, "at least three numbers"),
        ("chain", {"matrices": [np.ones((2, 3)), np.ones((4, 3))]}, r"transpose of matrices\[1\] would fit"),
        ("sums", {"a": np.ones((2, 3)), "weights": np.ones(3)}, "would fit with axis=1"),
        ("sums", {"a": np.ones((2, 3)), "weighted": True}, "weighted=True contradicts"),
        ("sums", {"a": np.ones((2, 3, 4))}, "use gemv with x all ones"),
        ("gram", {"a": np.ones(3)}, r"a\[:, None\]"),
    ],
)
def test_rejections_name_the_fix(experiment, arguments, words):
    with pytest.raises(explorer.ExplorerError, match=words):
        explorer.run(experiment, **arguments, device="cpu")
