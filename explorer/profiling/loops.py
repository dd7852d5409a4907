"""What the source says about the loop around a call: whether its steps need each other, and how to stack them."""

import ast
from dataclasses import dataclass
from functools import cached_property

from explorer.profiling.instrument import last_name, loop_of
from explorer.profiling.source import Source, code_of

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.Module)
_CALLER_DEPTH = 3


@dataclass
class Loop:
    """The innermost loop around a call. If its function has none, the function: a loop elsewhere may be calling it."""

    source: Source
    node: ast.AST
    statement: ast.AST  # the child of `node` that holds the call
    call: ast.AST

    @classmethod
    def around(cls, source: Source, call: ast.AST) -> "Loop":
        for parent, child in source.around(call):
            header = loop_of(parent)
            is_in_header = isinstance(child, ast.comprehension) or (header is not None and child is header.iter)
            if isinstance(parent, _SCOPES) or ((header or isinstance(parent, ast.While)) and not is_in_header):
                return cls(source, parent, child, call)
        raise AssertionError("The module contains every node.")

    @property
    def header(self) -> ast.For | ast.comprehension | None:
        return loop_of(self.node)

    @property
    def is_only_the_call(self) -> bool:
        """Whether each step does nothing but make the call and store its result."""
        if isinstance(self.node, ast.ListComp):
            return self.node.elt is self.call
        is_stored = isinstance(self.statement, ast.Assign | ast.Expr) and self.statement.value is self.call
        return isinstance(self.node, ast.For) and self.node.body + self.node.orelse == [self.statement] and is_stored

    def varies(self, expression: ast.expr) -> bool:
        """Whether the expression may have another value in each step."""
        has_call = any(isinstance(part, ast.Call) and last_name(part.func) != "conj" for part in ast.walk(expression))
        return has_call or not self._changed.isdisjoint(_names(expression))

    def may_be_independent(self, operands: list[ast.expr], depth: int = _CALLER_DEPTH) -> bool | None:
        """False if the result evidently feeds the next step. None if the source shows no loop, as for a callback."""
        if self._feeds_back(operands):
            return False
        if not isinstance(self.node, _SCOPES):
            return True
        callers = self.source.calls_to(self.node.name) if isinstance(self.node, ast.FunctionDef) and depth else []
        answers = {
            Loop.around(self.source, call).may_be_independent(
                [*call.args, *(k.value for k in call.keywords)], depth - 1
            )
            for call in callers
        }
        return False if False in answers else (True in answers or None)

    def stacked(self, expression: ast.expr, ndim: int = 0) -> str:
        """Code for the expression's values in all the steps, along a new first axis. Empty if there is none."""
        if isinstance(expression, ast.Attribute) and expression.attr in ("T", "mT"):
            inner = self.stacked(expression.value) if ndim == 2 else ""
            return inner and f"{inner}.mT"
        if self.header is None or not self._runs_every_step:
            return ""
        items, counter, steps = _bindings(self.header.target, self.header.iter)
        reassigned = {name for statement in getattr(self.node, "body", ()) for name in _written(statement)}
        if isinstance(expression, ast.Name) and expression.id in items.keys() - reassigned:
            return "" if self.varies(items[expression.id]) else code_of(items[expression.id])
        if isinstance(expression, ast.Subscript) and counter and counter not in reassigned:
            first, *rest = expression.slice.elts if isinstance(expression.slice, ast.Tuple) else [expression.slice]
            is_whole = all(ast.unparse(index) in (":", "...") for index in rest)
            is_output = self.is_only_the_call and ast.unparse(expression.value) in self._by_step
            if ast.unparse(first) == counter and is_whole and (is_output or not self.varies(expression.value)):
                base = code_of(expression.value)
                is_all = steps in (f":len({base})", f":{base}.shape[0]") and not is_output
                return base if is_all else f"{base}[{steps}]"
        return ""

    def _feeds_back(self, operands: list[ast.expr]) -> bool:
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
        return any((derived - self._by_step) & _names(operand) for operand in operands)

    @cached_property
    def _runs_every_step(self) -> bool:
        """Whether nothing can skip the call, and a comprehension has only one `for`."""
        generators = getattr(self.node, "generators", [])
        if len(generators) > 1 or any(generator.ifs for generator in generators):
            return False
        is_conditional = isinstance(self.statement, ast.If | ast.Try | ast.Match) or any(
            isinstance(part, ast.IfExp | ast.BoolOp) for part in ast.walk(self.statement)
        )
        skips = any(isinstance(part, ast.Break | ast.Continue | ast.Return) for part in ast.walk(self.node))
        return not (is_conditional or skips)

    @cached_property
    def _by_step(self) -> set[str]:
        """The arrays that the body writes to, and uses only as `x[i]`, where i is the loop's counter."""
        if not isinstance(self.node, ast.For):
            return set()
        counter = _bindings(self.node.target, self.node.iter)[1]
        by_step: set[str] = set()
        otherwise: set[str] = set()
        for part in (part for statement in self.node.body for part in ast.walk(statement)):
            if isinstance(part, ast.Name | ast.Attribute) and ast.unparse(part) == _variable(part):
                parent = self.source.parents[part]
                index = parent.slice if isinstance(parent, ast.Subscript) and parent.value is part else None
                first = index.elts[0] if isinstance(index, ast.Tuple) and index.elts else index
                (by_step if first and ast.unparse(first) == counter else otherwise).add(_variable(part))
        return (by_step - otherwise) & _written(self.node)

    @cached_property
    def _changed(self) -> set[str]:
        """Also the parameters of a function, and the arguments of a call whose result is not used: `rotate(m)`."""
        changed = _written(self.node) | {part.arg for part in ast.walk(self.node) if isinstance(part, ast.arg)}
        for part in ast.walk(self.node):
            if isinstance(part, ast.Expr) and isinstance(part.value, ast.Call) and self.call not in ast.walk(part):
                changed |= _names(part)
        return changed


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
