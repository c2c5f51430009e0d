"""Works out which of its base's tensors a LoRA adapter changes, and how."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from engine.checkpoint.lora_settings import LoraSettings
from engine.checkpoint.lora_tensors import Merged, Resized, WithRows
from engine.checkpoint.shards import unwrapped
from engine.checkpoint.tensors import StoredTensor, Tensor, Weights
from engine.errors import DunnockError

_EMBEDDING, _HEAD = "model.embed_tokens.weight", "lm_head.weight"
# A module's name, and what PEFT appends to it.
_NAME = re.compile(
    r"(?:base_model\.model\.)?(.*?)"
    r"(\.lora_.*|\.token_adapter\.trainable_tokens_delta|"
    r"(?:\.token_adapter)?(?:\.base_layer)?\.(?:weight|bias)|)",
    re.DOTALL,
)
# Parts that text never reaches, and the spare copies that PEFT saves of an embedding.
_UNUSED = re.compile(r"vis(ion|ual)|audio|multi_modal|\.(modules_to_save|original_module)\.")
_FIRST_HALVES = {".lora_B.weight": ".lora_A.weight", ".lora_embedding_B": ".lora_embedding_A"}
_REMEDY = "Choose the base that it was trained on."


class _Entry(NamedTuple):
    name: str
    module: str
    role: str

    @property
    def is_whole(self) -> bool:
        """Whether it takes the place of the base's tensor."""
        return not self.role.startswith(".lora_") and not self.role.endswith("delta")

    @property
    def changes(self) -> str:
        ending = ".bias" if self.role.endswith(".bias") else ".weight"
        return unwrapped(self.module + ending if self.role else self.module)

    def sibling(self, role: str) -> str:
        return self.name.removesuffix(self.role) + role


def saved_vocabulary(adapter: Weights) -> int | None:
    """The size of an embedding that was saved whole, as it is after tokens were added."""
    for entry in _entries(adapter):
        if entry.is_whole and entry.changes in (_EMBEDDING, _HEAD):
            return next(iter(adapter.stored[entry.name].shape), None)
    return None


def merged_tensors(
    base: Weights, adapter: Weights, settings: LoraSettings
) -> Mapping[str, StoredTensor]:
    merging = _Merging(base, adapter, settings)
    # An update is added to the saved tensor, where there is one.
    for entry in sorted(_entries(adapter), key=lambda entry: not entry.is_whole):
        merging.apply(entry)
    return merging.tensors


def _entries(adapter: Weights) -> list[_Entry]:
    matches = (_NAME.fullmatch(name) for name in adapter if not _UNUSED.search(name))
    return [_Entry(match[0], match[1], match[2]) for match in matches if match]


class _Merging:
    def __init__(self, base: Weights, adapter: Weights, settings: LoraSettings) -> None:
        self._base, self._adapter, self._settings = base, adapter, settings
        self._saved: set[str] = set()
        # A tied head and embedding become two tensors, since an adapter may change only one.
        is_tied = (_HEAD in base) != (_EMBEDDING in base)
        self._twins = {_EMBEDDING: _HEAD, _HEAD: _EMBEDDING} if is_tied else {}
        untied = {name: base.stored[twin] for name, twin in self._twins.items() if twin in base}
        self.tensors = {**base.stored, **untied}

    def apply(self, entry: _Entry) -> None:
        if entry.is_whole:
            self._replace(entry)
        elif entry.role in _FIRST_HALVES:
            self._add_product(entry)
        elif entry.role == ".lora_B.bias":
            bias, rank = self._target(entry.changes), self._rank(entry.sibling(".lora_B.weight"))
            own, scale = (
                self._own(entry.name, *bias.shape),
                self._settings.scale(entry.module, rank),
            )
            self.tensors[entry.changes] = Merged(bias.shape, "F32", bias, own, None, scale)
        elif entry.role in _FIRST_HALVES.values():
            self._rank(entry.sibling(entry.role.replace("_A", "_B")))
        elif entry.role.endswith("trainable_tokens_delta"):
            self._replace_rows(entry)
        else:
            raise DunnockError(f"The adapter's tensor {entry.name:.120} is not part of plain LoRA.")

    def _replace(self, entry: _Entry) -> None:
        name, shape = entry.changes, self._target(entry.changes).shape
        if name in (_EMBEDDING, _HEAD):
            shape = (saved_vocabulary(self._adapter) or shape[0], *shape[1:])
        self.tensors[name] = self._own(entry.name, *shape)
        self._saved.add(name)
        twin = self._twins.get(name)
        if twin and twin not in self._saved:
            # PEFT trains a copy of a module to save, which leaves its tied twin as it was.
            saved, before = self.tensors[name], self.tensors[twin]
            if not self._settings.copies(entry.module):
                self.tensors[twin] = saved
            elif before.shape != shape:
                self.tensors[twin] = Resized(shape, "F32", before, saved)

    def _add_product(self, entry: _Entry) -> None:
        weight, rank = self._target(entry.changes), self._rank(entry.name)
        if len(weight.shape) != 2:
            raise DunnockError(f"The adapter changes {entry.changes:.120}, which is no matrix.")
        (rows, columns), first_half = weight.shape, entry.sibling(_FIRST_HALVES[entry.role])
        if transposed := "embedding" in entry.role:
            factors = self._own(first_half, rank, rows), self._own(entry.name, columns, rank)
        else:
            factors = self._own(entry.name, rows, rank), self._own(first_half, rank, columns)
        scale = self._settings.scale(entry.module, rank)
        self.tensors[entry.changes] = Merged(
            weight.shape, "F32", weight, *factors, scale, transposed
        )

    def _replace_rows(self, entry: _Entry) -> None:
        for name in {entry.changes, self._twins.get(entry.changes, entry.changes)}:
            weight = self._target(name)
            tokens = self._settings.trained_tokens(entry.module, weight.shape[0])
            rows = self._own(entry.name, len(tokens), weight.shape[-1])
            self.tensors[name] = WithRows(weight.shape, "F32", weight, rows, tokens)

    def _rank(self, second_half: str) -> int:
        if second_half not in self._adapter:
            raise DunnockError(f"The tensor {second_half:.120} is missing from the adapter.")
        return (0, *self._adapter.stored[second_half].shape)[-1]

    def _target(self, name: str) -> StoredTensor:
        if name not in self.tensors:
            raise DunnockError(
                f"The adapter changes {name:.120}, which {self._base.path} does not have. {_REMEDY}"
            )
        return Weights(self._base.path, [], self.tensors).find(
            Tensor(name, self.tensors[name].shape)
        )

    def _own(self, name: str, *shape: int) -> StoredTensor:
        if name in self._adapter and (own := self._adapter.stored[name].shape) != shape:
            raise DunnockError(
                f"The adapter's {name:.120} has the shape {list(own)}, "
                f"but {self._base.path} needs {list(shape)}. {_REMEDY}"
            )
        return self._adapter.find(Tensor(name, shape))
