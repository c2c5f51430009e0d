"""Downloads a model, after refusing what cannot run."""

from pathlib import Path

from app.library.downloaded import CONFIG
from app.library.hub import Repository
from app.library.peeking import peek_config
from app.library.preview import preview_in
from app.library.selection import TEMPLATE_FILES, present, select_variant
from app.library.transfer import fetch_files
from app.library.variants import split_name
from app.settings import Settings
from engine.architectures.registry import select_architecture
from engine.errors import DunnockError
from engine.events import Notice, Progress, Report
from engine.stopping import StopFlag


def download_template(name: str, stop: StopFlag) -> Path:
    """Fetches only what is needed to write a prompt."""
    repository = Repository(split_name(name)[0], stop)
    if select_variant(repository, split_name(name)[1]) or CONFIG not in repository.files:
        raise DunnockError(f"{name} has no {CONFIG} to fetch alone. Run `dunnock pull {name}`.")
    select_architecture(peek_config(repository))
    files = [CONFIG, *present(repository, TEMPLATE_FILES)]
    return fetch_files(repository, files, "", lambda event: None)


def download_model(name: str, settings: Settings, report: Report, stop: StopFlag) -> Path:
    report(Progress("download", 0, 0))
    repository = Repository(split_name(name)[0], stop)
    preview = preview_in(repository, split_name(name)[1], settings)
    if preview.problem:
        raise DunnockError(preview.problem)
    report(Notice(preview.summary))
    snapshot = fetch_files(repository, preview.files, preview.name, report)
    return snapshot / preview.files[0] if split_name(preview.name)[1] else snapshot
