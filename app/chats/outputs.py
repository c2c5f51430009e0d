"""The whole results of tool calls. A reply holds only what the model was given of them."""

import json
import sqlite3
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class Output:
    text: str
    images: tuple[Image, ...] = ()


def write_output(connection: sqlite3.Connection, chat_id: int, key: str, output: Output) -> None:
    """Does nothing for a chat that has been erased."""
    connection.execute(
        """INSERT OR IGNORE INTO tool_outputs
        SELECT id, ?, ?, ? FROM chats WHERE id = ? AND state != 'erasing'""",
        (key, output.text, json.dumps([astuple(image) for image in output.images]), chat_id),
    )


def read_outputs(
    connection: sqlite3.Connection, chat_id: int, only_key: str | None = None
) -> dict[str, Output]:
    rows = connection.execute(
        "SELECT key, text, images FROM tool_outputs WHERE chat_id = ? AND key = ifnull(?, key)",
        (chat_id, only_key),
    )
    return {
        key: Output(text, tuple(Image(*image) for image in json.loads(images)))
        for key, text, images in rows
    }
