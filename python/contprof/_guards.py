"""Tells which guard of torch.compile's failed, without the program's data.

A guard spells out what it compares, which can be a prompt, a key or a token's id. So the text is
built anew from the parts that are known to be safe: names, attributes, types and sizes.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Container

_LONGEST = 2000
_COMPILE_ID = re.compile(r"^[!\d/_-]+: ")
# These are in torch's own words, and hold only sizes, types and settings.
_OF_TENSOR = re.compile(
    r"tensor '(.*)' ((?:size|stride|rank|dtype|requires_grad|dispatch key set) mismatch[\w .,=()]*)"
)
_OF_STATE = re.compile(r"GLOBAL_STATE changed: [\w ]*")
_OF_TYPE = re.compile(r"(.*), type=(<class '[\w.<>]+'>)")
_IN_WORDS = re.compile(r"(KeyError on |IndexError on |getattr failed on source )(.*)")
# Their keys are the names of variables.
_NAMESPACES = {"L", "G"}
# Theirs are attributes, or whatever a ModuleDict and its like were given.
_MEMBER = re.compile(r"\.(?:__dict__|_modules|_parameters|_buffers)\['(\w+)'\]")
_SIZES = {"size", "stride", "storage_offset", "ndimension", "len"}
_TAKE_A_NAME = {"hasattr", "getattr"}
_HIDDEN = "<value>"


def without_data(reason: str, names: Container[str] = ()) -> str:
    """`names` are those in the function's code. A module's other members count as keys."""
    guard = _COMPILE_ID.sub("", reason[:_LONGEST].strip().partition("\n")[0])
    guard = guard.partition("  # ")[0].strip()
    guard = _MEMBER.sub(lambda found: f".{found[1]}" if found[1] in names else found[0], guard)
    # A key can end in such words too, but then what is before them is no expression.
    if (found := _OF_TENSOR.fullmatch(guard)) and _parse(found[1]):
        return f"tensor '{_expression(found[1])}' {found[2]}"
    if _OF_STATE.fullmatch(guard):
        return guard
    if (found := _OF_TYPE.fullmatch(guard)) and _parse(found[1]):
        return f"{_expression(found[1])}, type={found[2]}"
    if found := _IN_WORDS.fullmatch(guard):
        return found[1] + _expression(found[2])
    return _expression(guard)


def _expression(text: str) -> str:
    if (tree := _parse(text)) is not None and not isinstance(tree, ast.Tuple):
        return ast.unparse(_masked(tree))
    # A value's text need not be Python, and may have been cut.
    for equals in re.finditer(" == ", text):
        if (tree := _parse(text[: equals.start()])) is not None:
            return f"{ast.unparse(_masked(tree))} == {_HIDDEN}"
    return "a guard failed"


def _parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None


def _masked(node: ast.expr) -> ast.expr:
    match node:
        case ast.Name(name) if name not in ("inf", "nan"):
            return node
        case ast.Constant(None):
            return node
        case ast.Attribute(owner, name):
            return ast.Attribute(_masked(owner), name)
        case ast.Subscript(owner, key):
            is_safe = isinstance(key, ast.Constant) and (_is_size(owner) or _is_namespace(owner))
            return ast.Subscript(_masked(owner), key if is_safe else ast.Name("<key>"))
        case ast.Call(function, [owner, ast.Constant() as name]) if (
            _last_name(function) in _TAKE_A_NAME
        ):
            return ast.Call(function, [_masked(owner), name], [])
        case ast.Call(function, arguments):
            return ast.Call(_masked(function), [*map(_masked, arguments)], [])
        case ast.UnaryOp(ast.Not() as operator, operand):
            return ast.UnaryOp(operator, _masked(operand))
        case ast.BoolOp(operator, operands):
            return ast.BoolOp(operator, [*map(_masked, operands)])
        case ast.Compare() if _is_of_sizes(node):
            return _with_numbers(node)
        case ast.Compare(left, [ast.Eq() | ast.In() as operator], _):
            return ast.Compare(_masked(left), [operator], [ast.Name(_HIDDEN)])
        case ast.Compare(left, operators, others):
            return ast.Compare(_masked(left), operators, [*map(_masked, others)])
        case ast.BinOp(left, operator, right):
            return ast.BinOp(_masked(left), operator, _masked(right))
    return ast.Name(_HIDDEN)


def _last_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Attribute(_, name):
            return name
        case ast.Call(function):
            return _last_name(function)
    return ""


def _is_size(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return _is_size(node.value)
    return isinstance(node, ast.Call) and _last_name(node) in _SIZES


def _is_namespace(node: ast.expr) -> bool:
    return not isinstance(node, ast.Call) and _last_name(node) in _NAMESPACES


def _terms(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.Compare(left, _, others):
            return [term for side in (left, *others) for term in _terms(side)]
        case ast.BinOp(left, _, right):
            return _terms(left) + _terms(right)
    return [node]


def _is_of_sizes(node: ast.Compare) -> bool:
    """Whether it compares nothing but sizes and whole numbers."""
    others = [term for term in _terms(node) if not _is_whole_number(term)]
    return bool(others) and all(map(_is_size, others))


def _is_whole_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int


def _with_numbers(node: ast.expr) -> ast.expr:
    match node:
        case ast.Compare(left, operators, others):
            return ast.Compare(_with_numbers(left), operators, [*map(_with_numbers, others)])
        case ast.BinOp(left, operator, right):
            return ast.BinOp(_with_numbers(left), operator, _with_numbers(right))
    return node if _is_whole_number(node) else _masked(node)
