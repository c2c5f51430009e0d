"""What a chat shows before its first message."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QWidget

from app.remote.names import is_remote
from ui.model_status import ModelStatus
from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.buttons import Button
from ui.widgets.text import IconLabel, Label
from ui.wording import short_name


class Greeting(QWidget):
    models_requested = Signal()

    def __init__(self, model: ModelStatus) -> None:
        super().__init__()
        self._model = model
        self._is_temporary = False
        self._heading = Label(look="display")
        self._advice = Label(look="muted", wrap=True)
        for label in (self._heading, self._advice):
            label.setAlignment(Qt.AlignmentFlag.AlignHCenter)
        self._choose = Button("Choose a model", "primary")
        self._choose.clicked.connect(self.models_requested)
        bird = row(STRETCH, IconLabel("bird", "accent", 56), STRETCH)
        choose = row(STRETCH, self._choose, STRETCH)
        self.setLayout(
            column(
                STRETCH, bird, self._heading, self._advice, 8, choose, STRETCH, margins=(24,) * 4
            )
        )
        model.changed.connect(self._update)
        self._update()

    def show_chat(self, *, is_temporary: bool) -> None:
        self._is_temporary = is_temporary
        self._update()

    def _update(self) -> None:
        title = short_name(self._model.name)
        if self._model.info and self._is_temporary:
            words = "Temporary chat", "Nothing that you write here is saved."
        elif self._model.info and is_remote(self._model.name):
            host = self._model.info.family
            words = "What is on your mind?", f"{title} is remote: what you send goes to {host}."
        elif self._model.info:
            words = "What is on your mind?", f"{title} runs on this computer. Your chats stay here."
        elif self._model.is_loading:
            words = "Getting ready", "You can write your first message while the model loads."
        elif title:
            words = "No model is loaded", "Load it again below, or choose another at the top."
        else:
            words = "No model yet", "Dunnock needs a model to answer you."
        self._heading.setText(words[0])
        self._advice.setText(words[1])
        self._choose.setVisible(not title)
