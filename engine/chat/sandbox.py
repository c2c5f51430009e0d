"""Runs a template as transformers does, but within a budget."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import wraps
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from engine.chat.budget import charged, charged_each, check_call, check_operator

# No chat template needs these, and what they cost is hard to tell beforehand.
_REMOVED_FILTERS = ("pprint", "striptags", "urlize", "wordwrap")
_REMOVED_METHODS = ("translate",)


class TemplateSandbox(ImmutableSandboxedEnvironment):
    """Use it inside `budgeted`."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,
            finalize=charged,
            extensions=[_GenerationTag, loopcontrols],
        )
        self.filters["tojson"] = _to_json
        self.filters = {
            name: _bounded_filter(name, function)
            for name, function in self.filters.items()
            if name not in _REMOVED_FILTERS
        }
        self.filters["_charged"] = charged
        del self.globals["lipsum"]
        self.globals.update(
            raise_exception=_raise_exception, strftime_now=_strftime_now, namespace=_Namespace
        )

    def parse_bounded(self, source: str) -> nodes.Template:
        tree = self.parse(source)
        _ChargeEveryStep().visit(tree)
        tree.set_environment(self)
        return tree

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        return "".join(charged_each(pieces))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _REMOVED_METHODS and super().is_safe_attribute(obj, attr, value)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        check_operator(operator, left, right)
        return charged(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Jinja wraps str.format in a function of its own.
        method = getattr(function, "__wrapped__", function)
        subject = getattr(method, "__self__", None)
        if isinstance(subject, str | bytes | int):
            if method.__name__ == "join" and args:
                args = (list(args[0]), *args[1:])
                check_call("join", args[0], [subject])
            else:
                # Jinja passes the variables of enclosing loops and blocks as keywords.
                named = [v for k, v in kwargs.items() if k not in ("_loop_vars", "_block_vars")]
                check_call(method.__name__, subject, [*args, *named])
        return charged(super().call(context, function, *args, **kwargs))


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Some filters take Jinja's context before their subject.
    at = int(hasattr(function, "jinja_pass_arg"))

    @wraps(function)
    def bounded(*args: Any, **kwargs: Any) -> Any:
        subject = args[at]
        if name == "join":
            subject = list(subject)
        elif name == "sum":
            subject = charged_each(subject)
        # This order puts the `old` of replace before its `new`, as they are by position.
        named = [kwargs[keyword] for keyword in sorted(kwargs, reverse=True)]
        check_call(name, subject, [*args[at + 1 :], *named])
        result = function(*args[:at], subject, *args[at + 1 :], **kwargs)
        return charged_each(result) if isinstance(result, Iterator) else charged(result)

    return bounded


class _ChargeEveryStep(NodeTransformer):
    """Reaches the loops and operators for which Jinja's sandbox has no hook."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        match node:
            case nodes.For(body=body, test=test):
                body.insert(0, nodes.ExprStmt(_charge(nodes.Const(0)), lineno=node.lineno))
                if isinstance(test, nodes.Expr):
                    node.test = _charge(test)
            case nodes.Concat(nodes=parts):
                # Measured together, before they are joined.
                measured = _charge(nodes.List(parts, lineno=node.lineno))
                return nodes.Filter(measured, "join", [], [], None, None, lineno=node.lineno)
            case (
                nodes.List()
                | nodes.Dict()
                | nodes.Tuple(ctx="load")
                | nodes.Name(name="varargs" | "kwargs", ctx="load")
                | nodes.Getitem(arg=nodes.Slice())
                | nodes.Compare()
                | nodes.Test()
            ):
                return _charge(node)
        return node


def _charge(node: nodes.Expr) -> nodes.Expr:
    return nodes.Filter(node, "_charged", [], [], None, None, lineno=node.lineno)


class _GenerationTag(Extension):
    """Marks the assistant's text for training, and changes nothing in the output."""

    tags = {"generation"}  # noqa: RUF012 - as Jinja declares it

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Namespace(Namespace):
    def __repr__(self) -> str:
        # A namespace can grow after it was measured.
        return "<Namespace>"


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    if indent is None:
        return encoder.encode(value)
    return TemplateSandbox.concat(encoder.iterencode(value))


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(pattern: str) -> str:
    check_operator("%", pattern, "")
    return datetime.now().strftime(pattern)
