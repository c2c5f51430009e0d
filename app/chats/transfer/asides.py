"""What a readable export says about a message besides its text."""

from app.chats.transfer.portable import PortableMessage
from engine.chat.messages import AttachmentPart, NoticePart, PassagePart, ReasoningPart
from engine.events import ToolUse

_CUT_SHORT = {
    "unfinished": "This reply was interrupted.",
    "cancelled": "This reply was stopped.",
    "failed": "This reply failed.",
    "length": "This reply reached its length limit.",
    "context": "This reply filled the context.",
    "loop": "This reply was ended because it kept repeating itself.",
}


def speaker(one: PortableMessage) -> str:
    if one.outcome and one.outcome.model:
        # A model opened from a folder is named by its path, which is nobody else's business.
        return one.outcome.model.name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    return {"user": "You", "assistant": "Assistant", "system": "System"}[one.message.role]


def folds(one: PortableMessage) -> list[tuple[str, str]]:
    """The label and text of each part that the window shows folded."""
    found = []
    for part in one.message.parts:
        match part:
            case ReasoningPart():
                found.append(("Reasoning", part.text))
            case AttachmentPart():
                found.append((f"Attached: {part.name}", part.text))
            case PassagePart():
                found.append((f"Passage: {part.source}", part.text))
            case ToolUse():
                state = part.state if part.is_settled else "interrupted"
                found.append((f"Tool: {part.name} ({state})", f"{part.arguments}\n\n{part.given}"))
    return found


def remarks(one: PortableMessage) -> list[str]:
    notices = [part.text for part in one.message.parts if isinstance(part, NoticePart)]
    ending = _CUT_SHORT.get(one.outcome.ending) if one.outcome else None
    return [*notices, ending] if ending else notices
