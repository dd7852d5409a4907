"""Rewrites the user's code as it is compiled, so that it reports its products and FFTs to a recorder.

`a @ b` cannot be intercepted in any other way. NumPy and SciPy are not patched, because other libraries compare
their functions by identity. Line and column numbers stay as they are, and no file is changed.
"""

import ast
import builtins
import copy
import site
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from explorer.profiling import recorder as recording
from explorer.profiling.functions import NAMES
from explorer.profiling.recorder import Place, Recorder, Span

SITES = "__gpu_explorer__"  # the global variable through which instrumented code reaches its sites
_TAKE_A_FUNCTION = ("reduce", "map")
# Numba compiles a function's bytecode, and would not know the sites.
_NUMBA = {"jit", "njit", "jitclass", "register_jitable", "vectorize", "guvectorize", "cfunc", "stencil", "overload"}
# Found once, because sysconfig imports modules, and so must not be called during an import.
_NOT_USERS = [Path(x).resolve() for x in (sysconfig.get_path("stdlib"), *site.getsitepackages(), f"{__file__}/../..")]
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def span_of(node: ast.expr | ast.stmt) -> Span:
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0


def last_name(node: ast.AST) -> str:
    """The "dot" of `dot` or `np.dot`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def instrumented(source: str | bytes, file: str, recorder: Recorder) -> ast.Module:
    """The rewritten syntax tree. Its code needs the global variable SITES."""
    # Not ast.parse, whose own frame would be in the traceback of a SyntaxError.
    tree: ast.Module = compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)  # type: ignore[assignment]
    recorder.sources[file] = source if isinstance(source, str) else decode_source(source)
    try:
        _Rewriter(tree, file, recorder).visit(tree)
    except RecursionError:  # an expression of several hundred terms
        return ast.parse(source, file)
    return tree


def compile_module(source: bytes, file: str, recorder: Recorder) -> CodeType:
    tree = instrumented(source, file, recorder)
    first = int(ast.get_docstring(tree) is not None)
    while first < len(tree.body) and getattr(tree.body[first], "module", "") == "__future__":
        first += 1
    tree.body.insert(first, ast.parse(f"from {recording.__name__} import sites as {SITES}").body[0])
    return compile(tree, file, "exec", dont_inherit=True)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: ast.Module, file: str, recorder: Recorder) -> None:
        self._file, self._recorder, self._count = file, recorder, 0
        # Any other name may be an alias of a recorded function, so its calls are watched.
        self._known = set(vars(builtins))
        self._compiled: set[str] = set()  # the functions that are passed to Numba, as in fast = njit(slow)
        self._names = set(NAMES)  # with the attributes that such a function is assigned to, as in self.op = np.dot
        for node in ast.walk(tree):
            if isinstance(node, _DEFINITIONS):
                self._known.add(node.name)
            elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] in sys.stdlib_module_names:
                self._known.update(alias.asname or alias.name for alias in node.names)
            elif isinstance(node, ast.Call) and _is_numba(node.func):
                self._compiled.update(map(last_name, node.args))
            elif isinstance(node, ast.Assign) and last_name(node.value) in NAMES:
                self._names.update(filter(None, map(last_name, node.targets)))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _DEFINITIONS) and (node.name in self._compiled or any(map(_is_numba, node.decorator_list))):
            return node
        # An annotation may be kept as text.
        kept = {name: getattr(node, name) for name in ("annotation", "returns") if getattr(node, name, None)}
        for name in kept:
            setattr(node, name, None)
        before, rewritten = self._count, super().visit(node)
        for name, annotation in kept.items():
            setattr(node, name, annotation)
        if self._count > before and (loop := loop_of(node)) and not getattr(loop, "is_async", False):
            loop.iter = self._site_call("loop", loop.iter, [self._reporting_items(loop.iter, loop.iter)])
            if isinstance(node, ast.ListComp):
                return self._site_call("end_loop", loop.iter, [node])
            if isinstance(node, ast.For) and len(node.body) == 1 and not node.orelse:
                node.orelse = [ast.copy_location(ast.Expr(self._site_call("end_loop", loop.iter, [])), loop.iter)]
        return rewritten

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return self._site_call("matmul", node, [node.left, node.right]) if isinstance(node.op, ast.MatMult) else node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        self.generic_visit(node)
        # The target is evaluated twice, so it must have no side effects.
        is_plain = not any(isinstance(part, ast.Call | ast.NamedExpr | ast.Await) for part in ast.walk(node.target))
        if not (isinstance(node.op, ast.MatMult) and is_plain):
            return node
        current = copy.copy(node.target)
        current.ctx = ast.Load()
        return ast.copy_location(
            ast.Assign([node.target], self._site_call("imatmul", node, [current, node.value])), node
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if _is_numba(node.func):
            return node
        self.generic_visit(node)
        if last_name(node.func) in _TAKE_A_FUNCTION and node.args and last_name(node.args[0]) in NAMES:
            node.args[0] = self._site_call("watch", node.args[0], [node.args[0]])
        elif last_name(node.func) in self._names or (
            isinstance(node.func, ast.Name) and node.func.id not in self._known
        ):
            node.func = self._site_call("watch", node, [node.func])
        return node

    def _reporting_items(self, iterable: ast.expr, where: ast.expr) -> ast.expr:
        if isinstance(iterable, ast.Call) and last_name(iterable.func) in ("zip", "enumerate"):
            iterable.args = [
                x if isinstance(x, ast.Starred) else self._reporting_items(x, where) for x in iterable.args
            ]
            return iterable
        return self._site_call("loop_over", where, [iterable])

    def _site_call(self, method: str, where: ast.expr | ast.stmt, arguments: list[ast.expr]) -> ast.expr:
        self._count += 1
        index = ast.Constant(self._recorder.site_index(Place(self._file, span_of(where)), "loop" in method))
        table = ast.Name(SITES, ast.Load())
        item = ast.Subscript(table, index, ast.Load())
        function = ast.Attribute(item, method, ast.Load())
        # Python reports a method call at the line where its attribute ends, so the attribute stays on the first line.
        for part in (index, table, item, function):
            part.lineno = part.end_lineno = where.lineno
            part.col_offset = part.end_col_offset = where.col_offset
        return ast.copy_location(ast.Call(function, arguments, []), where)


def loop_of(node: ast.AST) -> ast.For | ast.comprehension | None:
    """A `for` statement, or the innermost `for` of a comprehension."""
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        return node.generators[-1]
    return node if isinstance(node, ast.For) else None


def _is_numba(node: ast.expr) -> bool:
    """Whether this looks like one of Numba's decorators, with or without its options."""
    return last_name(node.func if isinstance(node, ast.Call) else node) in _NUMBA


@cache
def is_users(file: str) -> bool:
    """Whether a source file is the user's own: not Python's, not an installed package's, and not GPU Explorer's."""
    path = Path(file).resolve()
    return {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, _NOT_USERS))


class UserModules:
    """An entry for `sys.meta_path` that instruments the user's own modules as they are imported."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if type(spec.loader) is SourceFileLoader and is_users(spec.loader.path):
                    with suppress(SyntaxError, ValueError, OSError):  # Python's own loader then reports it
                        spec.loader = _Loader(name, spec.loader.path, self._recorder)
                return spec
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, recorder: Recorder) -> None:
        super().__init__(name, path)
        self._code = compile_module(self.get_data(path), path, recorder)

    def get_code(self, fullname: str) -> CodeType:
        """Neither reads nor writes cached bytecode."""
        return self._code
