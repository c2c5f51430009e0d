"""What the Hugging Face cache holds. Nothing here touches the network."""

from pathlib import Path

from huggingface_hub import constants

from app.library.variants import choose_variant, find_variants, split_name
from engine.checkpoint.base import ADAPTER_CONFIG, TOKENIZER_FILES
from engine.errors import DunnockError

CONFIG = "config.json"
ADAPTER_FILES = (ADAPTER_CONFIG, "adapter_model.safetensors")


def hub_cache() -> Path:
    return Path(constants.HF_HUB_CACHE).resolve()


def repository_folder(name: str) -> Path:
    return hub_cache() / f"models--{split_name(name)[0].replace('/', '--')}"


def cached_names() -> list[str]:
    """Every repository in the cache, whether or not it is complete or supported."""
    folders = (path.name.removeprefix("models--") for path in hub_cache().glob("models--*"))
    return sorted((folder.replace("--", "/") for folder in folders), key=str.casefold)


def snapshots(name: str) -> list[Path]:
    return list(repository_folder(name).glob("snapshots/*/"))


def downloaded_path(name: str) -> Path | None:
    """The snapshot, or the first GGUF file, that holds all that a chat needs, if there is one."""
    repository, selector = split_name(name)
    if not selector and (folder := _complete_folder(repository)):
        return folder
    files = _gguf_files(repository)
    complete = (v for v in find_variants(files) if _is_whole(v.files, files))
    variant = choose_variant(complete, selector)
    return files[variant.files[0]] if variant else None


def downloaded_models(repository: str) -> dict[str, Path]:
    """Each complete model in a repository, by the name that opens it."""
    folder, files = _complete_folder(repository), _gguf_files(repository)
    return ({repository: folder} if folder else {}) | {
        f"{repository}:{variant.label}": files[variant.files[0]]
        for variant in find_variants(files)
        if _is_whole(variant.files, files)
    }


def _gguf_files(repository: str) -> dict[str, Path]:
    return {
        path.relative_to(snapshot).as_posix(): path
        for snapshot in reversed(_main_snapshots(repository))
        for path in snapshot.rglob("*.[gG][gG][uU][fF]")
        if path.is_file()
    }


def _is_whole(parts: tuple[str, ...], files: dict[str, Path]) -> bool:
    first = files.get(parts[0])
    return first is not None and all(first.with_name(Path(p).name).is_file() for p in parts)


def _main_snapshots(name: str) -> list[Path]:
    """Main's snapshot, then older ones: any program moves main by fetching one newer file."""
    references = repository_folder(name) / "refs"
    commits = {
        path: path.read_text(encoding="ascii", errors="replace").strip()
        for path in references.rglob("*")
        if path.is_file()
    }
    main = commits.get(references / "main")
    other_branches = set(commits.values()) - {main}
    candidates = [folder for folder in snapshots(name) if folder.name not in other_branches]
    return sorted(candidates, key=lambda folder: (folder.name != main, -folder.stat().st_mtime))


def _complete_folder(repository: str) -> Path | None:
    return next(filter(_is_complete, _main_snapshots(repository)), None)


def _is_complete(folder: Path) -> bool:
    # It brings numpy, which would delay every start.
    from engine.checkpoint.tensors import shard_names

    # A file gets its name only once all of it has arrived.
    try:
        shards = shard_names(folder)
    except DunnockError:
        return False
    choices = [ADAPTER_FILES, *((CONFIG, tokenizer, *shards) for tokenizer in TOKENIZER_FILES)]
    return any(all((folder / name).is_file() for name in needed) for needed in choices)
