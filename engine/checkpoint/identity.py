"""Who a model is, and whether state that one model saved may be given to another."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, IntFlag


class Capability(IntFlag):
    MTP = 0x01
    VISION = 0x02
    REASONING = 0x04
    TOOL_USE = 0x08
    CODE = 0x10


class Verdict(Enum):
    REFUSE = "refuse"
    WARN = "warn"
    PROCEED = "proceed"


# Converters name a model after the folder that it was in.
_ARTEFACT = re.compile(
    r"(safetensors|hf|gguf|ggml|models?|merged?|outputs?|out|snapshots?|checkpoints?|final|tmp"
    r"|temp|original|pytorch|weights|main|unknown|none|[\da-f]{32,}|\d+|[\W_])*+",
    re.IGNORECASE,
)
_LONGEST_NAME = 200
# A capital after a small letter begins a word, as in CodeLlama; so does the last of a run of
# capitals, as in AICoder.
_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]+|[A-Z]+(?![^\W\dA-Z_])")
_WORDS = {
    Capability.REASONING: {"reasoning"},
    Capability.TOOL_USE: {"tool", "tools", "tool use", "tool calling", "function calling"},
    Capability.CODE: {"code", "codes", "coder", "coding"},
}
# "custom_code" is the hub's mark for a model that ships Python, and a "multi-tool" is a knife.
_MISLEADING_TAGS = {"custom code", "remote code", "trust remote code", "no code", "multi tool"}
_DECISIVE = Capability.MTP | Capability.VISION


@dataclass(frozen=True)
class Identity:
    """The `stated_` fields hold what the model's own metadata and tensors say."""

    architecture: str = ""
    tokenizer: str = ""
    stated_name: str = ""
    quantization: str = ""
    stated_capabilities: int = 0
    # Of the file, folder or repository. It stands in for a missing name, but never in the guard.
    file_name: str = field(default="", compare=False)

    @property
    def name(self) -> str:
        """For display and for heuristics alike."""
        return self.stated_name or self.file_name

    @property
    def capabilities(self) -> Capability:
        return Capability(self.stated_capabilities) | _named_capabilities(self.name)

    def also(self, capabilities: int) -> "Identity":
        return replace(self, stated_capabilities=int(self.stated_capabilities | capabilities))


def compare_identities(saved: Identity | None, loaded: Identity | None) -> tuple[Verdict, str]:
    """The verdict on restoring `saved`'s state into `loaded`, and the difference behind it."""
    if saved is None or loaded is None or _is_empty(saved) or _is_empty(loaded):
        return Verdict.REFUSE, "an unknown identity"
    for label, before, now in (
        ("architecture", saved.architecture, loaded.architecture),
        ("tokenizer", saved.tokenizer, loaded.tokenizer),
        ("name", saved.stated_name, loaded.stated_name),
    ):
        if before != now:
            return Verdict.REFUSE, f"another {label}"
    if changed := Capability(saved.stated_capabilities ^ loaded.stated_capabilities):
        verdict = Verdict.REFUSE if changed & _DECISIVE else Verdict.WARN
        return verdict, f"other capabilities ({changed.name or hex(changed)})"
    same = saved.quantization == loaded.quantization
    return Verdict.PROCEED, "" if same else "another quantization"


def stated_name(*candidates: object) -> str:
    """The first that is text and says something about the model."""
    names = (each.strip()[:_LONGEST_NAME] for each in candidates if isinstance(each, str))
    return next((name for name in names if not _ARTEFACT.fullmatch(name)), "")


def tagged_capabilities(tags: Iterable[object]) -> Capability:
    found = Capability(0)
    for tag in tags:
        # One such as "dataset:bigcode/code" names something else.
        if isinstance(tag, str) and ":" not in tag and _words(tag) not in _MISLEADING_TAGS:
            found |= _named_capabilities(tag)
    return found


def _named_capabilities(name: str) -> Capability:
    words = f" {_words(name)} "
    named = (bit for bit, phrases in _WORDS.items() if any(f" {p} " in words for p in phrases))
    return Capability(sum(named))


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text)).lower()


def _is_empty(identity: Identity) -> bool:
    return identity == Identity(identity.architecture)
