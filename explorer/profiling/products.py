"""Translates matmul, dot, tensordot, multi_dot and einsum into jobs, by way of einsum's subscripts."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from explorer.core.dtypes import STORAGE_DTYPES
from explorer.experiments import chain
from explorer.profiling.jobs import Job, NotCovered, View

Labels = tuple[Hashable, ...]  # one for each axis
Order = Any  # of a chain's multiplications, as nested pairs of the operands' positions: ((0, 1), 2)
_BATCH = "step"
_NOT_A_PRODUCT = "This is not a matrix product, or a chain of them."


@dataclass(frozen=True)
class Product:
    """A Translator. `order` is the order in which the script multiplies through BLAS, if it does."""

    inputs: tuple[Labels, ...]
    output: Labels
    order: Order = None

    def __call__(self, views: list[View]) -> Job:
        dtype = np.result_type(*(view.dtype for view in views))
        if dtype not in STORAGE_DTYPES:
            raise NotCovered(f"The product is {dtype.name}, and only floating-point products are covered.")
        views = [view.cast(dtype) for view in views]
        stacked = [len(view.shape) > len(labels) for view, labels in zip(views, self.inputs, strict=True)]
        if any(stacked):
            inputs = tuple((_BATCH,) * flag + labels for flag, labels in zip(stacked, self.inputs, strict=True))
            return Product(inputs, (_BATCH, *self.output))(views)
        matrices, suffix = _as_matrices(views, self.inputs, self.output)
        job = replace(_chain(matrices) if len(matrices) > 2 else _gram(*matrices) or _pair(*matrices), suffix=suffix)
        is_unchanged = self.order in ("cheapest", _cheapest(matrices))
        return replace(job, numpy_code="") if is_unchanged else job


def matmul(ndims: Sequence[int], order: Order = (0, 1)) -> Product:
    """`a @ b @ …`, where only the first and the last may be vectors."""
    inputs: list[Labels] = []
    for i, ndim in enumerate(ndims):
        core = (i, i + 1) if ndim > 1 else (i,) if i else (1,)
        inputs.append((*range(2 - ndim, 0), *core))
    ends = (0,) * (ndims[0] > 1) + (len(ndims),) * (ndims[-1] > 1)
    return Product(tuple(inputs), (*range(2 - max(ndims), 0), *ends), order)


def tensordot(a: int, b: int, axes: Any) -> Product:
    """For operands with `a` and `b` axes."""
    if isinstance(axes, int):
        axes = range(a - axes, a), range(axes)
    left, right = ([side] if isinstance(side, int) else list(side) for side in axes)
    second = list(range(a, a + b))
    for i, j in zip(left, right, strict=True):
        second[j] = i % a
    output = [label for label in (*range(a), *second) if (label in second) != (label < a)]
    return Product((tuple(range(a)), tuple(second)), tuple(output), (0, 1))


def einsum(subscripts: str, ndims: Sequence[int]) -> Product:
    def labels(term: str, ndim: int) -> Labels:
        before, dots, after = term.partition("...")
        return (*before, *range(len(before + after) - ndim if dots else 0, 0), *after)

    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    inputs = tuple(map(labels, terms.split(","), ndims))
    broadcast = max(sum(isinstance(label, int) for label in term) for term in inputs)
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1))
    return Product(inputs, labels(result, broadcast + len(result.replace("...", ""))))


def _as_matrices(views: list[View], inputs: Sequence[Labels], output: Labels) -> tuple[list[View], str]:
    """The operands of a chain of `@`, and the code that turns that chain's result into the output."""
    sizes = [dict(zip(labels, view.shape, strict=True)) for labels, view in zip(inputs, views, strict=True)]
    links = [[label for label in a if label in b and label not in output] for a, b in pairwise(inputs)]
    summed = [label for labels in inputs for label in labels if label not in output]
    is_chain = links and all(links) and len(summed) == 2 * sum(map(len, links)) == 2 * len(set(summed))
    if not is_chain or any(len(set(labels)) < len(labels) for labels in inputs):
        raise NotCovered(_NOT_A_PRODUCT)
    if any(a[label] != b[label] for link, (a, b) in zip(links, pairwise(sizes), strict=True) for label in link):
        raise NotCovered(_NOT_A_PRODUCT)

    def only_in(position: int) -> list[Hashable]:
        others = {label for labels in (*inputs[:position], *inputs[position + 1 :]) for label in labels}
        return [label for label in output if label in inputs[position] and label not in others]

    rows, columns = only_in(0), only_in(len(inputs) - 1)
    last = (*rows[-1:], *columns[-1:])
    if output[len(output) - len(last) :] == last:  # then the other axes broadcast, and nothing has to be reshaped
        rows, columns = rows[-1:], columns[-1:]
    batch = [label for label in output if label not in (*rows, *columns)]
    matrices, vectors = [], []
    for view, labels, sides in zip(views, inputs, pairwise([rows, *links, columns]), strict=True):
        first = next((i for i, label in enumerate(batch) if label in labels), len(batch))
        groups = [[label] if label in labels else [] for label in batch[first:]]
        vectors.append(not all(sides) and not groups and (len(views) == 2 or not batch))
        groups += filter(None, sides) if vectors[-1] else sides
        order = [labels.index(label) for group in groups for label in group]
        matrices.append(view.transposed(order).grouped([len(group) for group in groups]))

    groups = [[label] for label in batch] + [rows] * (not vectors[0]) + [columns] * (not vectors[-1])
    produced = [*batch, *rows, *columns]
    shape = tuple(np.broadcast_shapes(*((size[label],) for size in sizes if label in size))[0] for label in produced)
    result = View.of("", shape, views[0].dtype)
    if any(len(group) > 1 for group in groups):
        result = result.reshaped(shape)
    elif not all(groups):
        result = replace(result, text=f"[{', '.join(':' if group else '0' for group in groups)}]")
    return matrices, result.transposed([produced.index(label) for label in output]).text


def _pair(a: View, b: View) -> Job:
    if len(a.shape) > 1:
        name, operands, params = ("gemm", {"a": a, "b": b}, {}) if len(b.shape) > 1 else ("gemv", {"a": a, "x": b}, {})
    elif len(b.shape) > 1:
        name, operands, params = "gemv", {"a": b, "x": a}, {"trans": "T"}
    else:
        name, operands, params = "gemv", {"a": a.grouped([0, 1]), "x": b}, {}
    return Job(
        name,
        operands,
        lambda texts: f"explorer.matmul({', '.join(texts)})",
        params,
        texts=(a.text, b.text),
        numpy_code=f"{a.text} @ {b.text}",
    )


def _gram(a: View, b: View) -> Job | None:
    """Only if the source shows that one operand is the other's conjugate transpose."""
    adjoints = (".conj().T", ".T.conj()") + (".T",) * (a.dtype.kind != "c")
    for side, base, other in (("inner", b, a), ("outer", a, b)):
        is_adjoint = other.text.removeprefix(base.text) in adjoints and other.text.startswith(base.text)
        if is_adjoint and len(base.shape) == 2 and "(" not in base.text:  # a call may give other values each time
            option = ', side="outer"' * (side == "outer")
            return Job(
                "gram",
                {"a": base},
                lambda texts: f'explorer.compute("gram", a={texts[0]}{option})',  # noqa: B023 (the loop ends here)
                {"side": side},
                numpy_code=f"{a.text} @ {b.text}",
            )
    return None


def _chain(views: list[View]) -> Job:
    def written(order: Order) -> str:
        return views[order].text if isinstance(order, int) else f"({' @ '.join(map(written, order))})"

    is_batch = any(len(view.shape) > 2 for view in views)
    call = 'explorer.compute("chain", matrices=[{}])' if is_batch else "explorer.linalg.multi_dot([{}])"
    return Job(
        "chain",
        {f"matrices[{i}]": view for i, view in enumerate(_without_vectors(views))},
        lambda texts: call.format(", ".join(texts)),
        texts=tuple(view.text for view in views),
        numpy_code=written(_cheapest(views)),
        numpy_method="cheapest",
    )


def _without_vectors(views: list[View]) -> list[View]:
    return [view if len(view.shape) > 1 else view.grouped([1, 0] if i else [0, 1]) for i, view in enumerate(views)]


def _cheapest(views: list[View]) -> Order:
    orders: dict[int, Order] = dict(enumerate(range(len(views))))
    for i, j, _ in chain.cheapest(tuple(view.shape for view in _without_vectors(views))).steps:
        orders[i] = orders[i], orders.pop(j)
    return orders[0]
