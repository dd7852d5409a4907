"""What the source says about a recorded call: where it is, and the code around it."""

import ast
import textwrap
import warnings
from collections.abc import Iterator

from explorer.profiling.instrument import last_name, span_of
from explorer.profiling.recorder import Span

Node = ast.BinOp | ast.AugAssign | ast.Call | ast.Name | ast.Attribute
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

    def calls_to(self, name: str) -> list[ast.Call]:
        return [node for node in self.parents if isinstance(node, ast.Call) and last_name(node.func) == name]

    def unused_name(self, name: str) -> str:
        used = set(map(last_name, self.parents))
        while name in used:
            name += "_"
        return name

    def text(self, span: Span) -> str:
        """The whole lines of the span."""
        return textwrap.dedent("\n".join(self.lines[span[0] - 1 : span[2]])).strip()

    def beside(self, node: ast.expr | ast.stmt) -> tuple[str, str]:
        """The text before the node on its first line, and after it on its last."""
        line, column, end_line, end_column = span_of(node)  # columns count UTF-8 bytes
        before, after = self.lines[line - 1].encode()[:column], self.lines[end_line - 1].encode()[end_column:]
        return before.decode().lstrip(), after.decode().rstrip()

    def needs_brackets(self, node: Node) -> bool:
        """Whether an expression such as `a @ b` would need brackets in the node's place."""
        return not isinstance(node, ast.BinOp) and not isinstance(self.parents[node], _NEED_NO_BRACKETS)


def code_of(expression: ast.expr) -> str:
    """Code that an attribute or an index can follow."""
    is_atom = isinstance(expression, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return ast.unparse(expression) if is_atom else f"({ast.unparse(expression)})"


def tidy(code: str) -> str:
    """Without needless brackets."""
    return ast.unparse(ast.parse(code))
