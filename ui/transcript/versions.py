"""The "2/3" switcher between a message's edits or retries."""

from PySide6.QtCore import SignalInstance
from PySide6.QtWidgets import QWidget

from ui.widgets.boxes import row
from ui.widgets.buttons import IconButton
from ui.widgets.text import Label


class VersionSwitcher(QWidget):
    def __init__(self, versions: list[int], shown: int, chosen: SignalInstance) -> None:
        super().__init__()
        index = versions.index(shown)
        previous = IconButton("chevron-left", "Previous version", size=24)
        previous.setEnabled(index > 0)
        previous.clicked.connect(lambda: chosen.emit(versions[index - 1]))
        following = IconButton("chevron-right", "Next version", size=24)
        following.setEnabled(index < len(versions) - 1)
        following.clicked.connect(lambda: chosen.emit(versions[index + 1]))
        position = Label(f"{index + 1}/{len(versions)}", "small")
        self.setLayout(row(previous, position, following, gap=2))
