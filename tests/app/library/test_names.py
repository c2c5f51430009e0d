import pytest

from app.library.downloaded import repository_folder
from app.library.names import identify, path_at_hand
from engine.errors import DunnockError
from tests.support.hub import write_files
from tests.support.library import install_in_ollama

pytestmark = pytest.mark.usefixtures("hub")


@pytest.mark.parametrize(
    "text",
    [
        "Orchard/Pear-1.5B",
        " orchard/pear-1.5b\r\n",
        "'Orchard/Pear-1.5B'",
        "Orchard/Pear-1.5B/",
        "https://huggingface.co/Orchard/Pear-1.5B?library=transformers#usage",
        "https://huggingface.co/Orchard/Pear-1.5B/blob/main/config.json",
        "hf.co/orchard/pear-1.5b/",
    ],
)
def test_spellings_of_a_hub_name(text):
    repository_folder("Orchard/Pear-1.5B").mkdir(parents=True)
    assert identify(text) == "Orchard/Pear-1.5B"


@pytest.mark.parametrize(
    "spelling", ["{}", '"{}"', "{}/", "{}/config.json", "~/my models/pear", "my models/pear"]
)
def test_spellings_of_a_folder(own_folder, tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert identify(spelling.format(own_folder)) == own_folder


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("a/b-GGUF:Q4_K_M", "a/b-GGUF:Q4_K_M"),
        ("hf.co/a/b-GGUF:Q4_K_M", "a/b-GGUF:Q4_K_M"),
        ("https://huggingface.co/a/b/resolve/main/Q8/b%201.gguf?download=true", "a/b:Q8/b 1.gguf"),
        ("pear", "ollama:pear:latest"),
        ("ollama:Pear", "ollama:pear:latest"),
        ("orchard/pear:7b", "orchard/pear:7b"),
    ],
)
def test_spellings_of_gguf_models(text, name):
    install_in_ollama("library/pear/latest", model=b"")
    assert identify(text) == name


def test_a_folder_or_any_part_stands_for_its_one_gguf_model(tmp_path):
    parts = ["b-00001-of-00002.gguf", "b-00002-of-00002.gguf"]
    folder = write_files(
        tmp_path / "b", dict.fromkeys([*parts, "mmproj-b.gguf", "config.json"], b"")
    )
    for path in (folder, folder / parts[1]):
        assert path_at_hand(identify(str(path))) == folder / parts[0]
    (folder / "c.GGUF").touch()
    with pytest.raises(DunnockError, match=r"several models.*c\.GGUF"):
        path_at_hand(folder)


def test_a_folder_wins_over_a_hub_name(tmp_path, monkeypatch):
    (tmp_path / "orchard/pear").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    assert identify("orchard/pear") == tmp_path / "orchard/pear"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" ", "Name a model"),
        ("pear.Q4_K_M.gguf", "There is no file"),
        ("models/pear.gguf", "There is no file"),
        ("ollama:pear:7b", "Ollama has no model pear:7b"),
        ("https://huggingface.co/datasets/a/b", "not the address of a model"),
        ("https://huggingface.co/a/b/tree/step-10", "--revision step-10"),
        ("./absent", "There is no folder"),
        ("../absent", "There is no folder"),
        ("x" * 5000, "There is no folder"),
        ("smollm2-135m-instruct", "Did you mean HuggingFaceTB/SmolLM2-135M-Instruct"),
        (".", "no config.json"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals(tmp_path, monkeypatch, text, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DunnockError, match=cause):
        path_at_hand(identify(text))
