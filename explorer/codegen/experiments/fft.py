"""fft in plain Python and in C."""

from explorer.codegen import cufft, python
from explorer.codegen.snippet import Code, Layout, Snippet
from explorer.core.arrays import Spec
from explorer.experiments.fft import FftProblem, transform_of, with_length


def _plain(problem: FftProblem, xp: str, module: str = "", options: str = "") -> str:
    p, t = problem.params, transform_of(problem)
    module, options = module or xp, f"axes={t.axes}" + f', norm="{p.norm}"' * (p.norm != "backward") + options
    x = f"x.astype({xp}.float32)" if problem.inputs["x"].dtype.itemsize == 2 else "x"
    sized = f"s={t.lengths}, {options}" if "r" in p.kind else options
    if t.inverse:
        return f"# Your own work on the spectrum, x, goes here.\n\nout = {module}.fft.{p.kind}n(x, {sized})"
    return (
        f"out = {module}.fft.{p.kind}n({x}, {options})\n\n# Your own work on the spectrum, out, goes here.\n\n"
        f"back = {module}.fft.i{p.kind}n(out, {sized})"
    )


def _with_scipy(problem: FftProblem, xp: str) -> str:
    return f"import scipy.fft\n{_plain(problem, xp, 'scipy', ', workers=-1')}"


def _c(problem: FftProblem, method: str, layout: Layout) -> list[Snippet]:
    t, x = transform_of(problem), problem.inputs["x"].shape
    if t.kind == "irfft":
        x = with_length(x, t.axes[-1], t.lengths[-1] // 2 + 1)
    is_repeat = layout == "column-major" and len(x) == 1
    return [] if is_repeat else cufft.transform(t, (x, problem.output.shape), problem.precision, layout)


def _operands(problem: FftProblem, xp: str) -> dict[str, str]:
    """Libraries agree on irfft only for the spectrum of a real signal."""
    t, x = transform_of(problem), problem.inputs["x"]
    if t.kind != "irfft":
        return {}
    terms, last = x.shape[t.axes[-1]], t.axes[-1]
    spare = terms - (t.lengths[-1] // 2 + 1)
    length = t.lengths[-1] if spare >= 0 else max(2 * terms - 1, 0)
    signal = python.normal(Spec(with_length(x.shape, last, length), problem.output.dtype), xp)
    spectrum = f'{xp}.fft.rfftn({signal}, axes={t.axes}, norm="ortho")'
    widths = [(0, spare * (axis == last)) for axis in range(len(x.shape))]
    return {"x": f"{xp}.pad({spectrum}, {widths})" if spare > 0 else spectrum}


CODE = Code(_plain, {"cufft": _plain, "scipy": _with_scipy}, _c, _operands)
