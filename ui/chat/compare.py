"""One question through two models in turn, in two columns. Both replies are kept as versions."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QWidget

from app.chats.records import StoredMessage
from ui.chat.open_chat import OpenChat
from ui.chat.turns import Turns
from ui.transcript.details import measurements
from ui.transcript.row import Row
from ui.transcript.view import Transcript
from ui.widgets.boxes import GUTTER, STRETCH, column, frame, row
from ui.widgets.buttons import Button, IconButton
from ui.widgets.text import ElidedLabel, Label
from ui.wording import short_name


class _Column(QFrame):
    def __init__(self, make_row: Callable[[int], Row]) -> None:
        super().__init__()
        self.setProperty("look", "card")
        self.model_name = ""
        self.title = ElidedLabel(look="strong")
        self.transcript = Transcript(make_row)
        self.facts = Label(look="small", wrap=True)
        self.keep = Button("Keep")
        heading = row(self.title, STRETCH, self.keep, margins=(GUTTER, 10, 10, 10))
        footer = row(self.facts, margins=(GUTTER, 8, GUTTER, 10))
        self.setLayout(column(heading, frame("divider"), 12, self.transcript, footer, gap=0))

    def show_reply(self, model_name: str, reply: StoredMessage | None) -> None:
        self.model_name = model_name
        self.title.setText(short_name(model_name) or "Earlier reply")
        self.keep.setAccessibleName(f"Keep {self.title.text()}")
        self.transcript.show_messages([reply.id] if reply else [])


class CompareView(QWidget):
    """The models take turns, since two may not fit in memory."""

    closed = Signal()

    def __init__(self, chat: OpenChat, turns: Turns, make_row: Callable[[int], Row]) -> None:
        super().__init__()
        self._chat = chat
        self._turns = turns
        self._first: StoredMessage | None = None
        self.is_second_due = False
        self.columns = _Column(make_row), _Column(make_row)
        self._question = ElidedLabel(look="muted")
        close = IconButton("close", "Close the comparison")
        close.clicked.connect(self.closed)
        heading = row(Label("Compare", "heading"), 4, self._question, STRETCH, close)
        both = row(*self.columns, gap=12)
        for index, each in enumerate(self.columns):
            both.setStretch(index, 1)
            each.keep.clicked.connect(partial(self._keep, each))
        self.setLayout(column(heading, both, margins=(GUTTER, 0, GUTTER, 8)))
        turns.reply_ended.connect(self._hear_ending)

    def start(self, first: StoredMessage, other_model: str) -> None:
        """`first` may still be under way."""
        live = self._chat.services.replies.live(first.id)
        recorded = first.outcome.model.name if first.outcome and first.outcome.model else ""
        question = self._chat.message(first.parent_id).message.text if first.parent_id else ""
        self._question.setText(" ".join(question[:300].split()))
        self._first, self.is_second_due = first, True
        self.columns[0].show_reply(live.model_name if live else recorded, first)
        self.columns[1].show_reply(other_model, None)
        if not live:
            self._start_second(first)
        self._update()

    @property
    def is_current(self) -> bool:
        """Whether the open chat still ends with one of the two replies."""
        shown = [id_ for each in self.columns for id_ in each.transcript.message_ids]
        return self.is_second_due or any(id_ in shown for id_ in self._chat.message_ids[-1:])

    def _hear_ending(self, ended: StoredMessage) -> None:
        if self.is_second_due and self._first and ended.id == self._first.id:
            if ended.outcome and ended.outcome.ending != "cancelled":
                self._start_second(ended)
            self.is_second_due = False
        self._update()

    def _start_second(self, first: StoredMessage) -> None:
        second = self.columns[1]
        second.show_reply(second.model_name, self._turns.retry(first, second.model_name))
        self.is_second_due = False

    def _update(self) -> None:
        for each in self.columns:
            shown = each.transcript.message_ids
            each.keep.setEnabled(bool(shown) and not self._chat.is_replying)
            if not shown:
                each.facts.setText("Answers next." if self.is_second_due else "Was not asked.")
                continue
            outcome = self._chat.message(shown[0]).outcome
            is_live = self._chat.services.replies.live(shown[0])
            each.facts.setText("\n".join(measurements(outcome)) if outcome and not is_live else "")

    def _keep(self, kept: _Column) -> None:
        self._chat.show_version(kept.transcript.message_ids[0])
        if kept.model_name:
            self._chat.services.model.choose(kept.model_name)
        self.closed.emit()
