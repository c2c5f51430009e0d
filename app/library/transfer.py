"""Brings files into the Hugging Face cache, resuming where the last attempt stopped.

huggingface_hub's own download throws a partial file away, and checks only its length.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from huggingface_hub.file_download import are_symlinks_supported
from rich.filesize import decimal

from app.library.calls import explained
from app.library.downloaded import hub_cache
from app.library.fit import free_disk
from app.library.hub import HubFile, Repository
from app.library.ledger import Ledger, Receipt, locked_ledger
from engine.errors import DunnockError
from engine.events import Progress, Report
from engine.stopping import StopFlag

_READ_BYTES = 8 * 2**20


def fetch_files(repository: Repository, names: Iterable[str], model: str, report: Report) -> Path:
    """Returns the snapshot. No file gets its name there before all of them are verified."""
    files = {f"{repository.commit}/{name}": repository.checked(name) for name in names}
    with explained(repository.name), locked_ledger(repository.name, repository.stop) as ledger:
        missing = {place: file for place, file in files.items() if not ledger.file(place).is_file()}
        _note_intent(ledger, missing, model)
        ledger.note_tags(repository.tags)
        fresh = {f.digest: f for f in missing.values() if not ledger.blob(f.digest).is_file()}
        _receive(repository, ledger, list(fresh.values()), report)
        _verify(repository, ledger, list(fresh.values()), report)
        try:
            for place, file in missing.items():
                _publish(ledger, place, file)
        finally:
            ledger.save()
        ledger.drop_unwanted_parts()
        (ledger.repository / "refs").mkdir(exist_ok=True)
        (ledger.repository / "refs" / "main").write_text(repository.commit, encoding="ascii")
        return ledger.file(repository.commit)


def bytes_to_fetch(ledger: Ledger, files: Iterable[HubFile]) -> int:
    return sum(f.size - _part_size(ledger, f) for f in files if not ledger.blob(f.digest).is_file())


def _note_intent(ledger: Ledger, missing: dict[str, HubFile], model: str) -> None:
    needed, free = bytes_to_fetch(ledger, missing.values()), free_disk(hub_cache())
    if free < needed:
        raise DunnockError(
            f"{model or 'This model'} needs {decimal(needed)} of disk space, and only "
            f"{decimal(free)} is free. Free some space, or set HF_HOME to a folder on another disk."
        )
    # What an earlier attempt awaited from an older commit is no longer wanted.
    kept = {place: r for place, r in ledger.receipts.items() if r.arrived or r.model != model}
    ledger.receipts = kept | {p: Receipt(model, f.size, f.digest) for p, f in missing.items()}
    ledger.save()
    ledger.drop_unwanted_parts()


def _part_size(ledger: Ledger, file: HubFile) -> int:
    part = ledger.part(file.digest)
    return min(part.stat().st_size, file.size) if part.exists() else 0


def _receive(repository: Repository, ledger: Ledger, files: list[HubFile], report: Report) -> None:
    sizes = {file: _part_size(ledger, file) for file in files}
    total = sum(file.size for file in files)
    report(Progress("download", sum(sizes.values()), total))
    for file in files:
        others = sum(sizes.values()) - sizes[file]
        with ledger.part(file.digest).open("ab") as part:
            for offset, chunk in repository.chunks(file.name, sizes[file]):
                if offset != sizes[file]:
                    part.truncate(offset)
                part.write(chunk)
                sizes[file] = offset + len(chunk)
                report(Progress("download", others + sizes[file], total))
            part.flush()
            os.fsync(part.fileno())


def _verify(repository: Repository, ledger: Ledger, files: list[HubFile], report: Report) -> None:
    done, total = 0, sum(file.size for file in files)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report(Progress("verify", min(done, total), total))

    for file in files:
        if _digest(ledger.part(file.digest), file, advance, repository.stop) != file.digest:
            ledger.part(file.digest).unlink()
            raise DunnockError(
                f"{file.name} of {repository.name} arrived damaged: its checksum is wrong. "
                "That file was discarded; try again to fetch it anew."
            )


def _digest(path: Path, file: HubFile, advance: Callable[[int], None], stop: StopFlag) -> str:
    digest = hashlib.sha256() if len(file.digest) == 64 else hashlib.sha1()
    if not file.is_large:
        digest.update(b"blob %d\0" % file.size)
    with path.open("rb", buffering=0) as content:
        while piece := content.read(_READ_BYTES):
            stop.check()
            digest.update(piece)
            advance(len(piece))
    return digest.hexdigest()


def _publish(ledger: Ledger, place: str, file: HubFile) -> None:
    """In huggingface_hub's layout, so that other programs find the file."""
    target, blob, part = ledger.file(place), ledger.blob(file.digest), ledger.part(file.digest)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    source = blob if blob.is_file() else part
    if are_symlinks_supported(hub_cache()):
        blob.parent.mkdir(exist_ok=True)
        source.replace(blob)
        target.symlink_to(os.path.relpath(blob, target.parent))
    elif source == part and file.is_large:
        part.replace(target)
    else:
        # Two small files can have the same content, and so share one part.
        Path(shutil.copyfile(source, ledger.part("copy"))).replace(target)
    ledger.receipts[place] = replace(ledger.receipts[place], arrived=True)
