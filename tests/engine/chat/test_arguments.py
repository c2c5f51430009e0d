import pytest

from engine.chat.arguments import typed_arguments
from engine.chat.calls import callable_tools, checked_call
from engine.chat.dialects.values import Elements, Untyped
from engine.errors import DunnockError
from engine.protocol import ChatRequest
from tests.support.calls import tool

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DEFINITIONS = {
    "$defs": {"count": INTEGER, "point": {"properties": {"x": {"$ref": "#/$defs/count"}}}}
}


def typed(value, schema):
    return typed_arguments({"v": value}, {"properties": {"v": schema}, **DEFINITIONS})["v"]


@pytest.mark.parametrize(
    ("text", "schema", "expected"),
    [
        ("00420", STRING, "00420"),
        ("null", STRING, "null"),
        ('{"a": 1}', STRING, '{"a": 1}'),
        ("1.10", {"type": ["string", "null"]}, "1.10"),
        ("null", {"type": ["string", "null"]}, None),
        ("null", STRING | {"nullable": True}, None),
        ("9007199254740993", INTEGER, 9007199254740993),
        (" 3.0 ", INTEGER, 3),
        ("1e3", {"type": "number"}, 1000.0),
        ("True", {"type": "boolean"}, True),
        ("3", {"anyOf": [STRING, INTEGER]}, 3),
        ("007", {"anyOf": [STRING, INTEGER]}, "007"),
        ("3", {"oneOf": [INTEGER | {"minimum": 5}, STRING]}, "3"),
        ("2", {"enum": [1, 2]}, 2),
        ("2", {"enum": [1, "2"]}, "2"),
        ("3", {"allOf": [{"$ref": "#/$defs/count"}]}, 3),
        ("null", {"$ref": "#/$defs/count", "nullable": True}, None),
        ('[{"x": "3"}]', {"items": {"$ref": "#/$defs/point"}}, [{"x": 3}]),
        ('["3", "3"]', {"type": "array", "prefixItems": [STRING, INTEGER]}, ["3", 3]),
        ("", {"type": "object"}, {}),
        ("", {}, ""),
        ("1.5", {}, 1.5),
        ("1.10", {}, "1.10"),
        ("__import__('os')", {}, "__import__('os')"),
    ],
)
def test_text_is_typed_by_its_schema(text, schema, expected):
    assert repr(typed(Untyped(text), schema)) == repr(expected)


@pytest.mark.parametrize(
    ("value", "schema", "message"),
    [
        (Untyped("soon"), INTEGER, "v: 'soon' is not of type 'integer'"),
        (Untyped("maybe"), {"type": "boolean"}, "v: 'maybe' is not of type 'boolean'"),
        (Untyped("1+1"), INTEGER, "not of type"),
        (Untyped("true"), INTEGER, "not of type"),
        (Untyped("1.5"), INTEGER, "not of type"),
        (Untyped("9" * 5000), INTEGER, "not of type"),
        (Untyped("1e999"), {"type": "number"}, "not finite"),
        ("\ud83e", STRING, "half of a character"),
        (420, STRING, "not of type 'string'"),
        ({"x": "far"}, {"$ref": "#/$defs/point"}, "v.x: 'far' is not"),
        (9, INTEGER | {"maximum": 7}, "maximum of 7"),
        (1, {"$ref": "#/properties/v"}, "schema cannot be used"),
        (1, {"type": "whole"}, "schema cannot be used"),
    ],
)
def test_what_the_schema_forbids_is_refused_with_its_place(value, schema, message):
    with pytest.raises(DunnockError, match=message) as refusal:
        typed(value, schema)
    assert len(str(refusal.value)) < 400


def test_a_reference_is_never_fetched(tmp_path):
    (path := tmp_path / "schema.json").write_text('{"type": "integer"}')
    for schema in {"$ref": path.as_uri()}, {"not": {"not": {"$ref": path.as_uri()}}}:
        with pytest.raises(DunnockError, match="schema cannot be used"):
            typed(1, schema)


def test_a_recursive_union_is_typed_at_depth():
    """Trying both branches afresh at each level would take 2 ** 50 steps."""
    branches = [
        {"properties": {"of": {"$ref": "#/properties/v"}, "op": {"const": op}}, "type": "object"}
        for op in ("sin", "cos")
    ]
    raw, expected = Untyped("1"), 1
    for _ in range(50):
        raw, expected = (
            Elements([("of", raw), ("op", Untyped("cos"))]),
            {"of": expected, "op": "cos"},
        )
    assert typed(raw, {"anyOf": [*branches, INTEGER]}) == expected


def test_arguments_may_be_json_text():
    tools = {"add": {"properties": {"n": INTEGER}, "required": ["n"]}}
    assert checked_call("id", "add", '{"n": "3"}', "", tools).arguments == {"n": 3}
    for text, message in (
        ("", "'n' is a required"),
        ("[]", "not an object"),
        ("{", "not valid JSON"),
    ):
        assert message in checked_call("id", "add", text, "", tools).error
    assert checked_call("id", "add", '{"m": 1}', "", tools).arguments == {"m": 1}


@pytest.mark.parametrize(
    ("tools", "choice"),
    [([], "required"), ([tool("a")], {"function": {"name": "b"}}), ([], "any"), ([{}], "auto")],
)
def test_a_choice_that_cannot_be_met_is_refused(tools, choice):
    with pytest.raises(DunnockError):
        callable_tools(ChatRequest([], tools, tool_choice=choice))
