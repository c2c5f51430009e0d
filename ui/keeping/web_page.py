"""The branch on show as one HTML page, which runs nothing and fetches nothing."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from string import Template

from markdown_it import MarkdownIt
from markdown_it.token import Token

from app.chats.transfer.asides import folds, remarks, speaker
from app.chats.transfer.portable import PortableChat, PortableMessage
from resources import RESOURCES
from ui.markdown.formula_syntax import formulas


def _image_as_text(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    image = tokens[index]
    return escape(f"[Image: {image.content}] ({image.attrs['src']})")


def _formula_as_text(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return f"<code>{escape(tokens[index].content)}</code>"


_RENDERER = MarkdownIt("js-default").disable("reference").use(formulas)
_RENDERER.add_render_rule("formula", _formula_as_text)
_RENDERER.add_render_rule("image", _image_as_text)


def to_page(chats: Iterable[PortableChat]) -> Iterator[str]:
    (chat,) = chats
    page = Template((RESOURCES / "export.html").read_text(encoding="utf-8"))
    turns = "\n".join(map(_turn, chat.branch()))
    yield page.substitute(title=escape(chat.title), turns=turns)


def _turn(one: PortableMessage) -> str:
    role, text = one.message.role, one.message.text
    body = _RENDERER.render(text) if role == "assistant" else f"<pre>{escape(text)}</pre>"
    lines = [
        f'<section class="{role}">',
        f"<header>{escape(speaker(one))}</header>",
        *(
            f"<details><summary>{escape(label)}</summary><pre>{escape(folded)}</pre></details>"
            for label, folded in folds(one)
        ),
        f'<div dir="auto">{body}</div>',
        *(f"<footer>{escape(remark)}</footer>" for remark in remarks(one)),
        "</section>",
    ]
    return "\n".join(lines)
