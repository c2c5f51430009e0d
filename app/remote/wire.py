"""A request as vLLM, SGLang, llama-server and Ollama all read it."""

import json
from collections.abc import Mapping
from typing import Any

from engine.chat.calls import callable_tools
from engine.protocol import ChatRequest, WireMessage


def request_body(model: str, request: ChatRequest) -> dict[str, Any]:
    """What the request leaves open stays open, so that the server's own defaults apply."""
    body: dict[str, Any] = {"model": model, "messages": [_message(m) for m in request.messages]}
    if request.reply_so_far:
        body["messages"].append(_message(request.reply_so_far))
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    arguments = dict(request.template_arguments)
    if request.thinking is not None:
        arguments.setdefault("enable_thinking", request.thinking)
    optional = {
        **request.sampling,
        "repeat_penalty": request.sampling.get("repetition_penalty"),  # llama-server's name
        "max_tokens": request.max_tokens,
        "stop": list(request.stop_strings) or None,
        "chat_template_kwargs": arguments or None,
    }
    body |= {name: value for name, value in optional.items() if value is not None}
    if request.response_schema is not None:
        schema = {"name": "response", "schema": request.response_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    return body | _tools(request) | {"stream": True, "stream_options": {"include_usage": True}}


def _tools(request: ChatRequest) -> dict[str, Any]:
    # llama-server cannot be told which tool to call, so it is offered only that one.
    names = callable_tools(request)
    if not (tools := [t for t in request.tools or () if t["function"]["name"] in names]):
        return {}
    is_forced = request.tool_choice != "auto"
    return {"tools": tools, "tool_choice": "required"} if is_forced else {"tools": tools}


def _message(message: WireMessage) -> WireMessage:
    if calls := message.get("tool_calls"):
        return {**message, "tool_calls": [_call(call) for call in calls]}
    return message


def _call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """Templates take arguments as a mapping, but servers take them as text."""
    arguments = call["function"].get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {**call, "function": {**call["function"], "arguments": text}}
