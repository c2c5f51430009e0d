"""Parses a growing text with the same work for each addition, however long it gets."""

import re

from markdown_it.tree import SyntaxTreeNode

from ui.markdown.highlight import SECTION_LINES, highlight, section_starts
from ui.markdown.lines import CodeLine, Line
from ui.markdown.parse import parse_blocks, to_lines


class MarkdownStream:
    """Freezes the lines that no later text can change, and parses only what follows them.

    A fence or table is frozen line by line. Its opening then stays at the front of `_tail`, so
    that the rest still parses as part of it.
    """

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._frozen = 0
        self._tail = ""
        self._opening_is_frozen = False
        self._fence_body: list[str] = []
        self._after_return = False

    @property
    def unfrozen_characters(self) -> int:
        return len(self._tail)

    def feed(self, text: str) -> int:
        """Returns how many of the leading lines are certainly unchanged."""
        unchanged = self._frozen
        text = self._with_plain_newlines(text)
        self._tail += text
        if "\n" in text:
            unchanged = min(unchanged, self._freeze())
        self._show_tail()
        return unchanged

    def finish(self, text: str = "") -> int:
        """Takes the last text, and highlights a last fence as a whole. Returns as `feed` does."""
        self._tail += self._with_plain_newlines(text)
        self._thaw_fence()
        self._show_tail()
        return self._frozen

    def _with_plain_newlines(self, text: str) -> str:
        split_pair = self._after_return and text.startswith("\n")
        self._after_return = text.endswith("\r") if text else self._after_return
        return re.sub(r"\r\n?", "\n", text[split_pair:])

    def _show_tail(self) -> None:
        self.lines[self._frozen :] = to_lines(parse_blocks(self._tail))[self._opening_is_frozen :]

    def _freeze(self) -> int:
        """Returns the first line that it may have changed."""
        # Half a line decides nothing: "#" is a heading until it becomes "#tag".
        blocks = parse_blocks(self._tail[: self._tail.rfind("\n") + 1])
        if len(blocks) > 1 and self._fence_body:
            self._thaw_fence()
            return self._freeze()
        first_changed = self._frozen
        if not blocks:
            return first_changed
        source = self._tail.split("\n")
        *finished, last = blocks
        if finished:
            self._keep(to_lines(finished))
            self._opening_is_frozen = False
        self._tail = "\n".join(self._freeze_inside(last, source))
        if len(self._fence_body) > SECTION_LINES:
            return min(first_changed, self._settle_sections(next(iter(last.info.split()), "")))
        return first_changed

    def _settle_sections(self, language: str) -> int:
        """Highlights a long fence's complete sections. Returns the first line that changed."""
        first = self._frozen - len(self._fence_body)
        shown = [line for line in self.lines[first:] if isinstance(line, CodeLine)]
        code = ["".join(span.text for span in line.spans) for line in shown]
        *_, complete = section_starts(code)
        spans = highlight("".join(f"{line}\n" for line in code[:complete]), language)
        changed = [i for i in range(complete) if shown[i].spans != spans[i]]
        for index in changed:
            self.lines[first + index] = CodeLine((), spans[index])
        del self._fence_body[:complete]
        return first + changed[0] if changed else self._frozen

    def _freeze_inside(self, block: SyntaxTreeNode, source: list[str]) -> list[str]:
        """Returns the source lines that are still needed."""
        start, end = block.map or (0, 0)
        if block.type in ("bullet_list", "ordered_list"):
            *finished, last = block.children
            self._keep(to_lines(finished))
            return source[(last.map or (0, 0))[0] :]
        # With its body cut away, an opening that holds a bar could turn into a table's header.
        if block.type == "fence" and "|" not in block.info:
            body_end = start + 1 + block.content.count("\n")
            self._keep(to_lines([block])[:-1])
            self._opening_is_frozen = True
            self._fence_body += source[start + 1 : body_end]
            return [source[start], *source[body_end:]]
        if block.type == "table":
            self._keep(to_lines([block]))
            self._opening_is_frozen = True
            return source[start : start + 2] + source[end:]
        return source[start:]

    def _keep(self, lines: list[Line]) -> None:
        self.lines[self._frozen :] = lines[self._opening_is_frozen :]
        self._frozen = len(self.lines)

    def _thaw_fence(self) -> None:
        """Lines that were highlighted one by one miss the strings and comments that span them."""
        if self._fence_body:
            opening, rest = self._tail.split("\n", 1)
            self._tail = "\n".join([opening, *self._fence_body, rest])
            self._frozen -= len(self._fence_body)
            self._fence_body = []
