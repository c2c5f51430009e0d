"""A system prompt, with the presets that it can be taken from or saved as."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon, QKeyEvent
from PySide6.QtWidgets import QLineEdit, QTextEdit, QWidget

from ui.icons import icon
from ui.menus import passing_menu
from ui.preferences import Preferences
from ui.widgets.boxes import STRETCH, column, frame, row
from ui.widgets.buttons import Button
from ui.widgets.text import Label, caption


class PromptEditor(QWidget):
    def __init__(self, preferences: Preferences, text: str, explanation: str) -> None:
        super().__init__()
        self._preferences = preferences
        self.field = QTextEdit(acceptRichText=False, tabChangesFocus=True)
        self.field.setProperty("look", "field")
        self.field.setAccessibleName("System prompt")
        self.field.setPlaceholderText("For example: Answer briefly, in plain language.")
        self.field.setPlainText(text)
        self.field.setFixedHeight(88)
        self._presets = Button("Presets")
        self._presets.setAutoDefault(False)
        self._presets.clicked.connect(self._show_menu)
        self._name = QLineEdit(placeholderText="Name of the preset", maxLength=40)
        self._name.setAccessibleName("Name of the preset")
        save = Button("Save preset")
        save.setAutoDefault(False)
        save.clicked.connect(self._save)
        self._naming = frame("", row(self._name, save))
        self._naming.hide()
        words = column(Label("System prompt", "strong"), Label(explanation, "muted"), gap=2)
        self.setLayout(column(row(words, STRETCH, self._presets), self.field, self._naming))

    def text(self) -> str:
        return self.field.toPlainText()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self._name.hasFocus() and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._save()
        else:
            event.ignore()

    def _show_menu(self) -> None:
        menu = passing_menu(self, "Presets")
        presets = self._preferences.current.presets
        current = next((name for name, text in presets.items() if text == self.text()), None)
        for name, text in presets.items():
            mark = icon("check", "accent") if name == current else QIcon()
            menu.addAction(mark, caption(name), partial(self._use, text))
        menu.addSeparator()
        if current is None:
            saving = menu.addAction("Save as a preset…", self._ask_name)
            saving.setEnabled(bool(self.text().strip()))
        else:
            others = {name: text for name, text in presets.items() if name != current}
            delete = partial(self._preferences.change, "presets", others)
            menu.addAction(caption(f"Delete the preset “{current}”"), delete)
        menu.popup(self._presets.mapToGlobal(self._presets.rect().bottomLeft()))

    def _use(self, text: str) -> None:
        # Unlike setting the text, this can be undone.
        self.field.selectAll()
        self.field.insertPlainText(text)

    def _ask_name(self) -> None:
        self._naming.show()
        self._name.setFocus()

    def _save(self) -> None:
        if name := self._name.text().strip():
            self._preferences.change(
                "presets", self._preferences.current.presets | {name: self.text()}
            )
            self._name.clear()
            self.field.setFocus()
            self._naming.hide()
