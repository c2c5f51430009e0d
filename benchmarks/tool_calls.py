"""Counts a model's attempted and valid tool calls, with and without constraints.

python -m benchmarks.tool_calls ibm-granite/granite-4.0-350m
"""

import click
import jsonschema

from app.opening import model_opener
from app.settings import Settings
from benchmarks.engines import user_says
from engine.events import ToolCall
from engine.protocol import ChatRequest
from engine.stopping import StopFlag


def _object(required, **properties):
    return {"type": "object", "properties": properties, "required": required.split()}


_TEXT = {"type": "string"}
_TOOLS = {
    "calculator": ("Evaluates arithmetic.", _object("expression", expression=_TEXT)),
    "convert_time": (
        "Converts a 24-hour time between IANA time zones.",
        _object(
            "source time target",
            source=_TEXT,
            time={"type": "string", "pattern": "^[0-2][0-9]:[0-5][0-9]$"},
            target=_TEXT,
        ),
    ),
    "forecast": (
        "Gives the weather in a city.",
        _object(
            "city days",
            city=_TEXT,
            days={"type": "integer", "minimum": 1, "maximum": 7},
            unit={"enum": ["celsius", "fahrenheit"]},
        ),
    ),
    "order": (
        "Orders food.",
        _object(
            "items",
            items={
                "type": "array",
                "minItems": 1,
                "items": _object("dish count", dish=_TEXT, count={"type": "integer"}),
            },
            deliver={"type": "boolean"},
        ),
    ),
    "write_note": (
        "Saves a note.",
        _object("title text", title=_TEXT, text=_TEXT, tags={"type": "array", "items": _TEXT}),
    ),
}
_REQUESTS = (
    "What is 1234 * 5678?",
    "Work out 17.5 percent of 2,340.",
    "I need both 2 to the power of 40 and the square root of 7.",
    "Combien font 981 divisé par 27 ?",
    "Split a bill of $187.40 among 6 people, with a 12% tip.",
    "What's the tangent of 1.2 radians?",
    "It is 14:30 in Warsaw. What time is it in Tokyo?",
    "Convert 9am in New York to London time.",
    "My call is at quarter past 7 in the evening, Lisbon time. When is that in Sydney?",
    "When it is noon in Lagos, what time is it in Lima and in Delhi?",
    "Wie spät ist es in Chicago, wenn es in Berlin 8 Uhr ist?",
    "What time is it right now in Cairo?",
    "Weather in Łódź for the next 3 days, please.",
    "Will it rain in Oslo over the next two weeks?",
    "Give me tomorrow's temperature in Phoenix in kelvin.",
    "Compare five days of weather in Rome, Paris and Vienna.",
    "東京の明日の天気は？",
    "How warm is it in Nairobi, in °F?",
    "Order two pizzas and a salad, delivered.",
    "Get me half a chicken and a dozen dumplings. I will pick them up.",
    "Order something for dinner.",
    "Three ramen, 1 gyoza, and 2 green teas to my door. Then add up 3*11 + 6 + 2*3.",
    "Pide cuatro tacos y dos aguas.",
    "Cancel my last order.",
    'Save a note titled Quote with the text: She said "never again", and left.',
    "Note the path C:\\temp\\new\\report.txt under the title Files, tagged work and windows.",
    "Write a note called Snippet with a three-line Python function that prints a greeting.",
    'Keep this JSON in a note named Config: {"debug": true, "ports": [80, 443]}',
    "Make a note of a four-line poem about rain. Tag it poetry.",
    "Email Ana that I am late, and note that I did.",
)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model")
@click.option("--threads", default=0)
@click.option("--temperature", default=0.7)
@click.option("--requests", default=len(_REQUESTS), help="How many of them to send.")
def count_calls(model, threads, temperature, requests):
    settings = Settings(threads=threads, state_quota=0)
    opened = model_opener(lambda: settings)(model, lambda event: None, StopFlag())
    tools = [
        {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
        for name, (text, schema) in _TOOLS.items()
    ]
    rows = []
    for constrained in (True, False):
        calls, tokens, seconds = [], 0, 0.0
        for seed, question in enumerate(_REQUESTS[:requests]):
            request = ChatRequest(
                user_says(question),
                tools,
                sampling={"temperature": temperature, "seed": seed},
                max_tokens=400,
                constrained=constrained,
            )
            *events, finished = opened.reply(request, StopFlag())
            calls += (event for event in events if isinstance(event, ToolCall))
            tokens += finished.usage.completion_tokens - 1
            seconds += finished.usage.completion_seconds
        for call in calls:
            if call.error:
                click.echo(f"{constrained=}: {call.error} {call.raw!r}", err=True)
            else:
                jsonschema.validate(call.arguments, _TOOLS[call.name][1])
        valid = sum(not call.error for call in calls)
        label = "on" if constrained else "off"
        rows.append(f"| {label} | {len(calls)} | {valid} | {tokens / seconds:.1f} |")
    click.echo(f"{model}, {opened.info.precision}, temperature {temperature}\n")
    click.echo("| Constraints | Attempted | Valid | Tokens/s |\n|---|---|---|---|")
    click.echo("\n".join(rows))


if __name__ == "__main__":
    count_calls()
