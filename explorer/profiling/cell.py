"""Runs a notebook cell under a recorder, together with the user's functions that exist already."""

import ast
import gc
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

from explorer.profiling.instrument import SITES, UserModules, instrumented, is_users
from explorer.profiling.recorder import Recorder, Recording, sites

NAME = "cell"
Swaps = dict[tuple[str, CodeType], CodeType]  # the file is in the key, because code objects compare equal without it


def run(source: str, file: str, namespace: dict[str, Any], recorder: Recorder, flags: int) -> Any:
    """Returns the value of the cell's last statement, if that is an expression. `flags` are those of `compile`."""
    __tracebackhide__ = True  # IPython leaves this frame out of a traceback
    tree = instrumented(source, file, recorder)
    last = tree.body[-1] if tree.body else None
    statements = ast.Module(tree.body[:-1] if isinstance(last, ast.Expr) else tree.body, [])
    code = compile(statements, file, "exec", flags, dont_inherit=True)
    namespace[SITES] = sites
    with _watching(recorder, flags):
        exec(code, namespace)
        return (
            eval(compile(ast.Expression(last.value), file, "eval"), namespace) if isinstance(last, ast.Expr) else None
        )


def with_cell_names(recording: Recording, file: str, label: Callable[[str], tuple[str, str] | None]) -> Recording:
    """Calls the profiled cell NAME, and the others as IPython does, such as "In[3]". Its file names are hashes."""
    names = {other: (label(other) or ("", other))[1] for other in recording.sources} | {file: NAME}
    return replace(
        recording,
        sites={place._replace(file=names[place.file]): totals for place, totals in recording.sites.items()},
        loops={place._replace(file=names.get(place.file, "")): totals for place, totals in recording.loops.items()},
        sources={names[other]: source for other, source in recording.sources.items()},
    )


@contextmanager
def _watching(recorder: Recorder, flags: int) -> Iterator[None]:
    """Gives the user's functions instrumented code, and afterwards their own code again."""
    files = {function.__code__.co_filename for function in _user_functions()}
    _swap(_swaps({file: "".join(linecache.getlines(file)) for file in files}, recorder, flags))
    sys.meta_path.insert(0, finder := UserModules(recorder))
    recorder.reset_clock()
    try:
        yield
    finally:
        recorder.finish()
        sys.meta_path.remove(finder)
        swaps = _swaps(recorder.sources.copy(), recorder, flags)  # with the cell, and the modules that it imported
        _swap({(file, watched): plain for (file, plain), watched in swaps.items()})


def _user_functions() -> list[FunctionType]:
    return [f for f in gc.get_objects() if type(f) is FunctionType and is_users(f.__code__.co_filename)]


def _swaps(sources: dict[str, str], recorder: Recorder, flags: int) -> Swaps:
    """The instrumented code of each function in these files. If one was edited after its import, nothing matches."""
    swaps: Swaps = {}
    for file, source in sources.items():
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            plain = _function_code(ast.parse(source, file), file, flags)
            watched = _function_code(instrumented(source, file, recorder), file, flags)
            swaps |= {(file, a): b for a, b in zip(plain, watched, strict=True) if a != b}
    return swaps


def _function_code(tree: ast.Module, file: str, flags: int) -> Iterator[CodeType]:
    """Python compiles a module whole, and IPython compiles a cell statement by statement. The bytecode differs."""
    for unit, unit_flags in [(tree, 0), *((ast.Module([statement], []), flags) for statement in tree.body)]:
        yield from _nested(compile(unit, file, "exec", unit_flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True))


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _swap(swaps: Swaps) -> None:
    for function in _user_functions():
        if code := swaps.get((function.__code__.co_filename, function.__code__)):
            function.__globals__[SITES] = sites
            function.__code__ = code
