"""What the model is busy with, and how far it has come."""

from PySide6.QtWidgets import QProgressBar, QWidget

from engine.events import Progress
from ui import wording
from ui.widgets.boxes import STRETCH, column, row
from ui.widgets.text import ElidedLabel, Label

# A bar counts in 32 bits, which the bytes of a model exceed.
_STEPS = 1000


class ProgressLine(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stage = ElidedLabel(look="muted")
        self.amount = Label(look="small")
        self._bar = QProgressBar(textVisible=False, maximum=_STEPS)
        self._bar.setAccessibleName("Progress")
        self.setLayout(column(row(self.stage, STRETCH, self.amount), self._bar))

    def show_progress(self, progress: Progress | None, otherwise: str) -> None:
        self.stage.setText(f"{wording.stage(progress) if progress else otherwise}…")
        self.amount.setText(wording.amount(progress) if progress else "")
        self._bar.setVisible(bool(progress and progress.total))
        if progress and progress.total:
            self._bar.setValue(min(_STEPS, _STEPS * progress.done // progress.total))
