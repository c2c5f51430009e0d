"""The arguments by which templates turn reasoning on and off."""

from collections.abc import Mapping, Set
from typing import Any

# Each argument's values for off and on.
_SWITCHES: Mapping[str, tuple[Any, Any]] = {
    "enable_thinking": (False, True),
    "thinking": (False, True),
    "thinking_mode": ("disabled", "enabled"),
    "reasoning_effort": ("low", "high"),
}


def thinking_arguments(template_inputs: Set[str], thinking: bool) -> dict[str, Any]:
    """Empty if the template has no switch."""
    name = next((name for name in _SWITCHES if name in template_inputs), None)
    return {name: _SWITCHES[name][thinking]} if name else {}
