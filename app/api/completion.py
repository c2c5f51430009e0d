"""A reply's events in OpenAI's shapes: as chunks of a stream, or whole."""

import json
import time
import uuid
from collections.abc import Iterable
from typing import Any

from app.api.order import Order
from engine.events import Event, Finished, Reasoning, Text, ToolCall, Usage

Json = dict[str, Any]


class Completion:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._calls = 0
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": order.model,
        }

    def opening_chunk(self) -> Json:
        return self._chunk({"role": "assistant", "content": ""})

    def chunks(self, event: Event) -> list[Json]:
        if not isinstance(event, Finished):
            return [self._chunk(delta)] if (delta := self._delta(event)) else []
        last = self._chunk({}, self._reason(event))
        counts = last | {"choices": [], "usage": _usage(event.usage)}
        return [last, counts] if self._order.stream_usage else [last]

    def whole(self, events: Iterable[Event], finished: Finished) -> Json:
        deltas = [self._delta(event) for event in events]
        calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
        content = "".join(delta.get("content", "") for delta in deltas)
        message: Json = {"role": "assistant", "content": content or (None if calls else "")}
        if reasoning := "".join(delta.get("reasoning_content", "") for delta in deltas):
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = [{k: v for k, v in c.items() if k != "index"} for c in calls]
        choice = _choice(self._reason(finished), message=message)
        usage = _usage(finished.usage)
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _delta(self, event: Event) -> Json:
        match event:
            case Text(text):
                return {"content": text}
            case Reasoning(text):
                return {"reasoning_content": text}
            case ToolCall() if not self._is_handed_back(event):
                return {"content": event.raw}
            case ToolCall() if self._order.parallel_calls or not self._calls:
                arguments = json.dumps(event.arguments, ensure_ascii=False)
                function = {"name": event.name, "arguments": arguments}
                call = {"index": self._calls, "id": event.id, "type": "function"}
                self._calls += 1
                return {"tool_calls": [call | {"function": function}]}
        return {}

    def _is_handed_back(self, call: ToolCall) -> bool:
        """As with OpenAI, a client checks arguments itself, and tells the model what was wrong."""
        return not call.error or (bool(call.arguments) and call.name in self._order.lenient_tools)

    def _reason(self, finished: Finished) -> str:
        if finished.reason in ("length", "context", "loop"):
            return "length"
        return "tool_calls" if self._calls else "stop"

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        choices = [_choice(reason, delta=delta)]
        return self._head | {"object": "chat.completion.chunk", "choices": choices}


def _choice(reason: str | None, **content: Json) -> Json:
    return {"index": 0, **content, "logprobs": None, "finish_reason": reason}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
