"""The one place where the worker's events reach Qt's thread."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer

from app.worker import Job
from engine.events import Event, Failed, Finished

# Drawing shares the interpreter with the token loop, and text reads as smooth at this rate.
FRAME_MILLISECONDS = 33

Listener = Callable[[list[Event]], None]


class Bridge(QObject):
    """Hands over each job's events once a frame. With no job, its timer is off."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._listeners: dict[Job, Listener] = {}
        self._timer = QTimer(self, interval=FRAME_MILLISECONDS)
        self._timer.timeout.connect(self._drain)

    def watch(self, job: Job, listener: Listener) -> None:
        self._listeners[job] = listener
        self._timer.start()

    def forget(self, job: Job) -> None:
        self._listeners.pop(job, None)
        if not self._listeners:
            self._timer.stop()

    def _drain(self) -> None:
        for job, listener in list(self._listeners.items()):
            if job in self._listeners and (events := job.drain()):
                if isinstance(events[-1], Finished | Failed):
                    self.forget(job)
                listener(events)
