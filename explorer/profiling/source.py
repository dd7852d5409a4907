"""What the source says about a recorded call: its arguments' code, the loop around it, and how to replace it."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from explorer.profiling.instrument import last_name, loop_of, span_of
from explorer.profiling.recorder import Span

Node = ast.BinOp | ast.AugAssign | ast.Call | ast.Name | ast.Attribute
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_NEED_NO_BRACKETS = (ast.stmt, ast.Call, ast.keyword, ast.List, ast.Tuple, ast.ListComp)  # around an expression in them


class Source:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        with warnings.catch_warnings(action="ignore"):  # the script's own run has shown them
            nodes = list(ast.walk(ast.parse(text)))
        self.parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._nodes = {span_of(node): node for node in nodes if isinstance(node, Node)}

    def find(self, span: Span) -> Node | None:
        """None if the module was edited and reloaded after the call."""
        return self._nodes.get(span)

    def around(self, node: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
        """Each node that contains this one, from the inside out, with its child on the way."""
        while parent := self.parents.get(node):
            yield parent, node
            node = parent

    def loop_around(self, node: ast.AST) -> "Loop":
        for parent, child in self.around(node):
            header = loop_of(parent)
            is_in_header = isinstance(child, ast.comprehension) or (header is not None and child is header.iter)
            if isinstance(parent, _SCOPES) or ((header or isinstance(parent, ast.While)) and not is_in_header):
                return Loop(parent, child, node)
        raise AssertionError("The module contains every node.")

    def is_reduced(self, node: Node) -> bool:
        """Whether the node is the function in `reduce(function, items)`, which is called with its own last result."""
        parent = self.parents[node]
        return isinstance(parent, ast.Call) and last_name(parent.func) == "reduce" and parent.args[0] is node

    def beside(self, node: Node) -> tuple[str, str]:
        """The text before the node on its first line, and after it on its last."""
        line, column, end_line, end_column = span_of(node)  # columns count UTF-8 bytes
        before, after = self.lines[line - 1].encode()[:column], self.lines[end_line - 1].encode()[end_column:]
        return before.decode().lstrip(), after.decode().rstrip()

    def needs_brackets(self, node: Node) -> bool:
        """Whether an expression such as `a @ b` would need brackets in the node's place."""
        return not isinstance(node, ast.BinOp) and not isinstance(self.parents[node], _NEED_NO_BRACKETS)


@dataclass
class Loop:
    """The innermost loop around a call. If its function has none, the function: a loop elsewhere may be calling it."""

    node: ast.AST
    statement: ast.AST  # the child of `node` that holds the call
    call: ast.AST

    @property
    def header(self) -> ast.For | ast.comprehension | None:
        return loop_of(self.node)

    def varies(self, expression: ast.expr) -> bool:
        """Whether the expression may have another value in each step."""
        has_call = any(isinstance(part, ast.Call) and last_name(part.func) != "conj" for part in ast.walk(expression))
        return has_call or not self._assigned.isdisjoint(_names(expression))

    def is_sequential(self, operands: list[ast.expr]) -> bool:
        """Whether the call's result evidently flows into its operands in the next step."""
        if not isinstance(self.node, ast.For | ast.While | ast.FunctionDef) or self.statement not in self.node.body:
            return False
        body, at = self.node.body, self.node.body.index(self.statement)
        is_function = isinstance(self.node, ast.FunctionDef)
        derived: set[str] = set()  # the variables whose value depends on the result
        for statement in body[at:] + body[:at] * (not is_function):
            for part in ast.walk(statement):
                if not isinstance(part, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.NamedExpr | ast.Expr):
                    continue
                if self.call in ast.walk(part) or not derived.isdisjoint(_names(part, loaded=True)):
                    derived |= _written(part)
                elif part is statement and isinstance(part, ast.Assign):
                    derived -= {target.id for target in part.targets if isinstance(target, ast.Name)}
        if is_function:  # only an attribute or an element outlasts the call of the function
            derived -= {part.id for part in ast.walk(self.node) if isinstance(part, ast.Name) and _is_stored(part)}
        return any(not derived.isdisjoint(_names(operand)) for operand in operands)

    def stacked(self, expression: ast.expr, ndim: int = 0, stored: bool = False) -> str:
        """Code for the expression's values in all the steps, along a new first axis. Empty if there is none."""
        if isinstance(expression, ast.Attribute) and expression.attr in ("T", "mT"):
            inner = self.stacked(expression.value) if ndim == 2 else ""
            return inner and f"{inner}.mT"
        if self.header is None or not self.runs_every_step:
            return ""
        items, counter, steps = _bindings(self.header.target, self.header.iter)
        reassigned = {name for statement in getattr(self.node, "body", ()) for name in _written(statement)}
        if isinstance(expression, ast.Name) and expression.id in items.keys() - reassigned and not stored:
            return code_of(items[expression.id])
        if isinstance(expression, ast.Subscript) and counter and counter not in reassigned:
            first, *rest = expression.slice.elts if isinstance(expression.slice, ast.Tuple) else [expression.slice]
            is_whole = all(ast.unparse(index) in (":", "...") for index in rest)
            is_fixed = stored or not self.varies(expression.value)
            if ast.unparse(first) == counter and is_whole and is_fixed:
                base = code_of(expression.value)
                is_all = steps in (f":len({base})", f":{base}.shape[0]") and not stored
                return base if is_all else f"{base}[{steps}]"
        return ""

    @cached_property
    def runs_every_step(self) -> bool:
        """Whether nothing can skip the call, and a comprehension has only one `for`."""
        if isinstance(self.header, ast.comprehension) and (self.header.ifs or len(self.node.generators) > 1):  # type: ignore[attr-defined]
            return False
        is_conditional = isinstance(self.statement, ast.If | ast.Try | ast.Match) or any(
            isinstance(part, ast.IfExp | ast.BoolOp) for part in ast.walk(self.statement)
        )
        skips = any(isinstance(part, ast.Break | ast.Continue | ast.Return) for part in ast.walk(self.node))
        return not (is_conditional or skips)

    @cached_property
    def _assigned(self) -> set[str]:
        return _written(self.node) | {part.arg for part in ast.walk(self.node) if isinstance(part, ast.arg)}


def code_of(expression: ast.expr) -> str:
    """Code that an attribute or an index can follow."""
    is_atom = isinstance(expression, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return ast.unparse(expression) if is_atom else f"({ast.unparse(expression)})"


def tidy(code: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(code))


def _bindings(target: ast.expr, iterable: ast.expr) -> tuple[dict[str, ast.expr], str, str]:
    """For a loop's header: the array that each variable is an item of, the counter's name, and its range as a slice."""
    if isinstance(target, ast.Name) and isinstance(iterable, ast.Name | ast.Attribute | ast.Subscript):
        return {target.id: iterable}, "", ""
    if not isinstance(iterable, ast.Call) or iterable.keywords:
        return {}, "", ""
    function, given, targets = last_name(iterable.func), iterable.args, getattr(target, "elts", [])
    if function == "range" and isinstance(target, ast.Name) and len(given) <= 2:
        return {}, target.id, ":" * (len(given) == 1) + ":".join(map(ast.unparse, given))
    if function == "enumerate" and len(given) == 1 and len(targets) == 2:
        items = _bindings(targets[1], given[0])[0]
        return (
            items,
            last_name(targets[0]) if items else "",
            "".join(f":len({code_of(x)})" for x in [*items.values()][:1]),
        )
    if function == "zip" and len(given) == len(targets):
        return {k: v for pair in zip(targets, given, strict=True) for k, v in _bindings(*pair)[0].items()}, "", ""
    return {}, "", ""


def _is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _variable(node: ast.AST) -> str:
    """The variable that an expression is a part of: "x" for `x[i].T`, and "self.x" for `self.x[i]`."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        if isinstance(node, ast.Attribute) and last_name(node.value) == "self" and isinstance(node.value, ast.Name):
            return f"self.{node.attr}"
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _names(node: ast.AST, loaded: bool = False) -> set[str]:
    """The variables in the node. With `loaded`, not one that is only assigned."""
    parts = [part for part in ast.walk(node) if not (loaded and isinstance(node, ast.Assign) and _is_stored(part))]
    return {_variable(part) for part in parts} - {"", "self"}


def _written(node: ast.AST) -> set[str]:
    """The variables that the node assigns, or changes by an element, by `append` or by `out=`."""
    changed = [part for part in ast.walk(node) if _is_stored(part)]
    for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
        changed += [keyword.value for keyword in call.keywords if keyword.arg == "out"]
        changed += [call.func.value] if isinstance(call.func, ast.Attribute) and call.func.attr == "append" else []
    return set(map(_variable, changed)) - {""}
