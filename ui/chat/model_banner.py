"""Above the composer: the model's progress, or why it is not ready."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ui.model_status import ModelStatus
from ui.widgets.boxes import column, frame, row
from ui.widgets.buttons import Button, IconButton
from ui.widgets.callout import Callout
from ui.widgets.progress import ProgressLine
from ui.wording import short_name


class ModelBanner(QWidget):
    models_requested = Signal()

    def __init__(self, model: ModelStatus) -> None:
        super().__init__()
        self._model = model
        self._progress = ProgressLine()
        stop = self._stop = Button("Stop")
        stop.setAccessibleName("Stop loading")
        stop.clicked.connect(model.stop)
        loading = row(self._progress, stop, gap=16, margins=(16, 10, 12, 10))
        loading.setStretchFactor(self._progress, 1)
        self._loading = frame("info", loading)

        again, other, load = Button("Try again"), Button("Choose a model"), Button("Load")
        self._load = load
        again.clicked.connect(model.reload)
        other.clicked.connect(self.models_requested)
        load.clicked.connect(model.reload)
        dismiss = IconButton("close", "Dismiss", size=24)
        dismiss.clicked.connect(model.dismiss_notices)
        self._error = Callout("warning", "", again, other)
        self._stopped = Callout("info", "", load)
        self._notices = Callout("info", "", dismiss)
        self.setLayout(column(self._notices, self._loading, self._error, self._stopped))
        model.changed.connect(self._update)
        self._update()

    def _update(self) -> None:
        model = self._model
        stopped = bool(model.name) and not (model.info or model.is_loading or model.error)
        self._loading.setVisible(model.is_loading)
        self._progress.show_progress(model.progress, "Opening the model")
        self._error.say(model.error)
        self._stop.setText("Pause" if model.is_downloading else "Stop")
        self._stop.setAccessibleName(
            "Pause the download" if model.is_downloading else "Stop loading"
        )
        title, verb = short_name(model.name), "Resume" if model.reached_download else "Load"
        paused = f"The download of {title} is paused. What has arrived is kept."
        words = paused if model.reached_download else f"Loading {title} was stopped."
        self._stopped.say(words if stopped else "")
        self._load.setText(verb)
        self._load.setAccessibleName(verb)
        self._notices.say("\n".join(model.notices))
        self.setVisible(bool(model.is_loading or model.error or stopped or model.notices))
