"""Shorten printed TVMScript to what a lesson is about."""

import ast
from dataclasses import dataclass

_BOOKKEEPING = {"T.reads", "T.writes", "T.func_attr"}
_DETAILS = {"strides", "offset_factor", "annotations", "source_code"}
_LONGEST_SIGNATURE = 100
LONGEST_CALL = 90
"""A call that is a whole statement, and has more characters than this, loses its arguments."""


@dataclass
class _Shortener(ast.NodeTransformer):
    longest_call: int

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.body if ast.unparse(node.items[0]) == "T.sblock('root')" else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.keywords = [each for each in node.keywords if each.arg not in _DETAILS]
        return self.generic_visit(node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        self.generic_visit(node)
        if isinstance(call := node.value, ast.Call):
            if ast.unparse(call.func) in _BOOKKEEPING:
                return None
            if len(ast.unparse(call)) > self.longest_call:
                call.args = _names_only(call.args)
        return node


def _names_only(arguments: list[ast.expr]) -> list[ast.expr]:
    """Keep the strings, and names such as `A.data`. Each run of other arguments becomes one `...`."""
    kept: list[ast.expr] = []
    for each in arguments:
        if isinstance(each, ast.Attribute) or (isinstance(each, ast.Constant) and isinstance(each.value, str)):
            kept.append(each)
        elif not kept or ast.unparse(kept[-1]) != "...":
            kept.append(ast.Constant(...))
    return kept


def outline(script: str, longest_call: int = LONGEST_CALL) -> str:
    """A printed function without its decorator, attributes, access regions, strides and long argument lists."""
    function = _Shortener(longest_call).visit(ast.parse(script)).body[0]
    function.decorator_list = []
    signature, *body = ast.unparse(function).split("\n")
    if len(signature) > _LONGEST_SIGNATURE:
        parameters = "".join(f"    {ast.unparse(each)},\n" for each in function.args.args)
        signature = f"def {function.name}(\n{parameters}):"
    return "\n".join([signature, *body]).replace("'", '"')
