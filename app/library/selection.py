"""Chooses the files that a model needs, among all that its repository holds."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from app.library.downloaded import ADAPTER_FILES, CONFIG
from app.library.hub import Repository
from app.library.variants import Variant, choose_variant, find_variants
from engine.checkpoint.base import TOKENIZER_FILES
from engine.checkpoint.files import MAX_TEXT_BYTES
from engine.checkpoint.tensors import INDEX_FILE, SINGLE_FILE, shard_names
from engine.errors import DunnockError

TEMPLATE_FILES = (
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "chat_template.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
OPTIONAL_FILES = (*TEMPLATE_FILES, "generation_config.json")
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")


def has_safetensors(repository: Repository) -> bool:
    return is_adapter(repository) or not {SINGLE_FILE, INDEX_FILE}.isdisjoint(repository.files)


def is_adapter(repository: Repository) -> bool:
    return ADAPTER_FILES[0] in repository.files and CONFIG not in repository.files


def select_variant(repository: Repository, selector: str) -> Variant | None:
    """None stands for the repository's safetensors."""
    variants = find_variants(repository.files)
    if not selector and (has_safetensors(repository) or not variants):
        return None
    if variant := choose_variant(variants, selector):
        return variant
    labels = ", ".join(sorted(variant.label for variant in variants))
    offered = f"It has {labels}." if labels else "It has no GGUF files at all."
    raise DunnockError(f"{repository.name} has no GGUF file for {selector}. {offered}")


def safetensors_files(repository: Repository) -> list[str]:
    suffixes = {Path(filename).suffix for filename in repository.files}
    if ".safetensors" not in suffixes and suffixes.intersection(_PICKLE_SUFFIXES):
        raise DunnockError(
            f"{repository.name} has its weights only as pickle files, which can run code when "
            "they are read. Use a safetensors release of the model."
        )
    optional = present(repository, OPTIONAL_FILES)
    tokenizer = present(repository, TOKENIZER_FILES)[:1]
    if is_adapter(repository):
        return [*optional, *tokenizer, *ADAPTER_FILES]
    repository.listed(CONFIG)
    if not tokenizer:
        raise DunnockError(
            f"{repository.name} has no {' or '.join(TOKENIZER_FILES)}, so it cannot read text."
        )
    index = [] if SINGLE_FILE in repository.files else present(repository, [INDEX_FILE])
    with borrowed(repository, index) as folder:
        return [CONFIG, *optional, *tokenizer, *index, *shard_names(folder)]


def present(repository: Repository, filenames: Iterable[str]) -> list[str]:
    return [filename for filename in filenames if filename in repository.files]


@contextmanager
def borrowed(repository: Repository, filenames: Iterable[str]) -> Iterator[Path]:
    """Small files in a passing folder, so that a look at a model leaves nothing in the cache."""
    with tempfile.TemporaryDirectory() as scratch:
        for filename in filenames:
            if repository.listed(filename).size > MAX_TEXT_BYTES:
                raise DunnockError(f"{filename} of {repository.name} is far too large.")
            path = Path(scratch) / filename
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                for offset, chunk in repository.chunks(filename):
                    file.seek(offset)
                    file.write(chunk)
        yield Path(scratch)
