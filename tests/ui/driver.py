"""Uses the window the way a person does."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QPushButton

from ui.markdown.view import MarkdownView
from ui.transcript.row import Row


class Driver:
    def __init__(self, qtbot, window, timeout):
        self.qtbot = qtbot
        self.window = window
        self.services = window.services
        self.transcript = window.chat.transcript
        self.box = window.chat.composer.box
        self._timeout = timeout

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=self._timeout)

    def send(self, text):
        self.box.insertPlainText(text)
        self.qtbot.keyClick(self.box, Qt.Key.Key_Return)

    def wait_for_replies(self):
        self.wait(lambda: not self.services.replies.running)

    def ask(self, text):
        self.send(text)
        self.wait_for_replies()

    def buttons(self, name):
        self.qtbot.wait(1)
        found = self.window.findChildren(QPushButton)
        found = [button for button in found if button.isVisible()]
        found.sort(key=lambda button: button.mapToGlobal(button.rect().center()).y())
        return [button for button in found if button.accessibleName() == name]

    def click(self, name, index=-1):
        self.qtbot.mouseClick(self.buttons(name)[index], Qt.MouseButton.LeftButton)

    def rows(self):
        rows = [row for row in self.transcript.findChildren(Row) if row.isVisible()]
        return sorted(rows, key=Row.y)

    def messages(self):
        return [
            (row.answer if hasattr(row, "answer") else row.text).toPlainText()
            for row in self.rows()
        ]

    def answer(self) -> MarkdownView:
        return self.rows()[-1].answer

    def shows(self, words):
        labels = self.window.findChildren(QLabel)
        return any(label.isVisible() and words in label.text() for label in labels)

    def titles(self):
        chats = self.window.sidebar.chats
        return [chats.item(index).text() for index in range(chats.count())]

    def click_chat(self, title):
        chats = self.window.sidebar.chats
        point = chats.visualItemRect(chats.item(self.titles().index(title))).center()
        self.qtbot.mouseClick(chats.viewport(), Qt.MouseButton.LeftButton, pos=point)

    def press_on_chat(self, title, key):
        chats = self.window.sidebar.chats
        chats.setCurrentRow(self.titles().index(title))
        self.qtbot.keyClick(chats, key)
