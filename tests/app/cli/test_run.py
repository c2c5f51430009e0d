import json
from dataclasses import replace

import pytest

from app.cli import run
from app.cli.banner import describe
from engine.errors import DunnockError
from engine.events import Finished, ModelInfo, Notice, Progress, Rate, Reasoning
from tests.support.scripted_model import ScriptedModel

BANNER = "pear: Llama, int8 on CPU, 1,000-token context\n"


@pytest.fixture
def model(monkeypatch):
    def opener(get_settings):
        scripted.settings = get_settings()
        return scripted.open

    scripted = ScriptedModel()
    monkeypatch.setattr(run, "model_opener", opener)
    return scripted


def test_only_the_answer_goes_to_stdout(cli, model):
    model.will_load(Progress("download", 5, 10), Progress("download", 5, 10), Notice("Careful."))
    model.will_reply(Reasoning("hm"), "[bold]one", Rate(12.34), Notice("Late."), " two\x1b[0m")
    result = cli("run", "pear", "Hi")
    assert result.exit_code == 0
    assert result.stdout == "[bold]one two\x1b[0m\n"
    assert result.stderr == (
        f"Downloading: 50%\nNote: Careful.\n{BANNER}hm\n[12.3 tokens/s]\nNote: Late.\n"
    )


def test_the_banner_names_the_attention_and_experts_on_disk():
    info = ModelInfo("m3", "MiniMax M3", "int4", "cuda", 8192, attention="MSA")
    assert describe(replace(info, experts_on_disk=True)) == (
        "m3: MiniMax M3 with MSA, int4 on CUDA, 8,192-token context, experts read from disk"
    )


def test_json_is_one_object(cli, model):
    model.will_reply(Reasoning("hm"), "Grü", "ße")
    assert json.loads(cli("run", "pear", "Hi", "--json").stdout) == {
        "content": "Grüße",
        "finish_reason": "stop",
        "prompt_tokens": 200,
        "completion_tokens": 51,
        "prompt_seconds": 0.5,
        "completion_seconds": 2.0,
        "precision": "int8",
        "provider": "cpu",
    }


@pytest.mark.parametrize(
    ("prompt", "stdin", "question"),
    [
        (["Sum up."], None, "Sum up."),
        ([], "\ufeff猫\r\n犬\r\n", "猫\n犬"),
        (["Sum up."], "  text\n", "  text\n\nSum up."),
    ],
)
def test_prompt_and_stdin_make_the_question(cli, model, prompt, stdin, question):
    cli("run", "pear", *prompt, stdin=stdin)
    assert model.requests[0].messages == [{"role": "user", "content": question}]


def test_options_reach_the_request_and_beat_the_settings(cli, model, monkeypatch):
    monkeypatch.setenv("DUNNOCK_PRECISION", "int4")
    monkeypatch.setenv("DUNNOCK_THREADS", "3")
    options = "--system Brief --temperature 0 --seed 0 --max-tokens 9 --stop a --stop b"
    cli("run", "pear", "Hi", *options.split(), "--precision", "float", "--no-speculation")
    [request] = model.requests
    assert request.messages[0] == {"role": "system", "content": "Brief"}
    assert request.sampling == {"temperature": 0, "seed": 0}
    assert (request.max_tokens, request.stop_strings) == (9, ("a", "b"))
    settings = model.settings
    assert (settings.precision, settings.threads, settings.speculation) == ("float", 3, False)


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        ([], " \n", "nothing to ask"),
        ([], b"caf\xe9", "not UTF-8"),
        (["caf\udce9"], None, "not UTF-8"),
        (["Hi", "--temperature", "nan"], None, "temperature must be"),
        (["Hi", "--top-p", "2"], None, "top_p must be"),
        (["Hi", "--max-tokens", "0"], None, "--max-tokens"),
        (["Hi", "--stop", ""], None, "--stop"),
    ],
)
def test_bad_input_is_refused_before_the_model_opens(cli, model, arguments, stdin, cause):
    result = cli("run", "pear", *arguments, stdin=stdin)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert model.opened == []


def test_a_failure_is_one_message(cli, model):
    model.will_reply("half", DunnockError("The logits are NaN."))
    result = cli("run", "pear", "Hi")
    assert result.exit_code == 1
    assert (result.stdout, result.stderr) == ("half\n", f"{BANNER}Error: The logits are NaN.\n")


def test_a_cut_reply_says_why(cli, model):
    model.will_reply("la la", Finished("loop"))
    assert "repeating" in cli("run", "pear", "Hi").stderr
