"""The chosen model, and how far it is from being ready."""

from PySide6.QtCore import QObject, Signal

from app.worker import Job, Worker
from engine.events import Event, Failed, Finished, Loaded, ModelInfo, Notice, Progress
from ui import wording
from ui.bridge import Bridge


def running_details(info: ModelInfo) -> str:
    return wording.model_details(info) + " · experts on disk" * info.experts_on_disk


class ModelStatus(QObject):
    """`info` is set only while the chosen model is really loaded."""

    changed = Signal()

    def __init__(self, worker: Worker, bridge: Bridge) -> None:
        super().__init__(bridge)
        self._worker = worker
        self._bridge = bridge
        self._job: Job | None = None
        self.name = ""
        self.info: ModelInfo | None = None
        self.progress: Progress | None = None
        self.error = ""
        self.notices: list[str] = []

    @property
    def is_loading(self) -> bool:
        return self._job is not None

    @property
    def is_downloading(self) -> bool:
        return self.is_loading and self.reached_download

    @property
    def reached_download(self) -> bool:
        """The last thing that loading did, even if it has stopped since."""
        return self.progress is not None and self.progress.stage in ("download", "verify")

    @property
    def loaded_name(self) -> str:
        return self.info.name if self.info else ""

    def choose(self, name: str) -> None:
        if name != self.name or not (self.info or self.is_loading):
            self.name = name
            self.reload()

    def reload(self) -> None:
        if not self.name:
            return
        self._reset()
        self._job = self._worker.load(self.name, reload=True)
        self._bridge.watch(self._job, self._hear)
        self.changed.emit()

    def release(self, name: str) -> Job:
        """For a model that is being removed. Its files are closed when the job has ended."""
        if name in (self.name, self.loaded_name):
            self._reset()
            self.name = ""
            self.changed.emit()
        return self._worker.unload(name)

    def stop(self) -> None:
        if self._job:
            self._job.stop()

    def dismiss_notices(self) -> None:
        self.notices = []
        self.changed.emit()

    def loaded_by_reply(self, name: str, info: ModelInfo) -> None:
        """A reply loads the model itself when an earlier load was stopped or failed."""
        if name == self.name and not self.is_loading and info != self.info:
            self.info, self.error = info, ""
            self.changed.emit()

    def _reset(self) -> None:
        if self._job:
            self._job.stop()
            self._bridge.forget(self._job)
        self._job, self.info, self.progress, self.error, self.notices = None, None, None, "", []

    def _hear(self, events: list[Event]) -> None:
        for event in events:
            match event:
                case Progress(stage):
                    # What was said about a download is of no use once it has arrived.
                    if stage == "verify":
                        self.notices = []
                    self.progress = event
                case Notice(text):
                    self.notices.append(text)
                case Loaded(info):
                    self.info = info
                    self.notices += _remarks(info)
                case Failed(message):
                    self._job, self.error = None, message
                case Finished():
                    self._job = None
        self.changed.emit()


def _remarks(info: ModelInfo) -> list[str]:
    """The header always has these facts. An unusual model's are also said in the banner."""
    if not (info.attention or info.experts_on_disk):
        return []
    loaded = f"Loaded {info.family_details}, in {info.precision} on {info.provider.upper()}."
    slow = " It is larger than the memory, so its experts are read from disk, which is slow."
    return [loaded + slow * info.experts_on_disk]
