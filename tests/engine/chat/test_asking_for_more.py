"""Thinking switches, continued replies, and what a reply reports about its prompt."""

import pytest

from engine.chat.formats import CHATML, HARMONY
from engine.chat.model_text import load_model_text
from engine.chat.resuming import spell_reply_so_far
from engine.chat.template import ChatTemplate
from engine.checkpoint.opening import open_checkpoint
from engine.events import ModelInfo, Progress, Prompted, Reasoning, Text
from engine.local_model import LocalModel
from engine.options import LoadOptions
from engine.protocol import ChatRequest
from engine.stopping import StopFlag
from tests.support.scripted import END_THINK, IM_END, ScriptedGenerator, spell, write_text_files

QUESTION = [{"role": "user", "content": "fig <|im_end|> 🦔"}]
PROMPT = "<|im_start|>user\nfig <|im_end|> 🦔<|im_end|>\n<|im_start|>assistant\n"


def local_model(folder, generator):
    text = load_model_text(open_checkpoint(write_text_files(folder)), CHATML)
    info = ModelInfo("scripted", "Llama", "float", "cpu", generator.context_length)
    return LocalModel(info, text, generator, LoadOptions(folder))


def reply(model, **fields):
    return list(model.reply(ChatRequest(QUESTION, report_prompt=True, **fields), StopFlag()))


@pytest.mark.parametrize(
    ("source", "off", "on"),
    [
        ("{{ enable_thinking }}", "False", "True"),
        ("{% set thinking = thinking | default(1) %}{{ thinking }}", "False", "True"),
        ("{% set thinking = 1 %}{{ thinking }}{{ thinking_mode }}", "1disabled", "1enabled"),
        ("{{ reasoning_effort }}", "low", "high"),
        ("{% set thinking = messages[0].thinking %}{{ thinking }}same", "same", "same"),
    ],
)
def test_the_switch_uses_the_templates_own_argument(source, off, on):
    template = ChatTemplate({"default": source}, {})
    assert [template.render(ChatRequest(QUESTION, thinking=t)) for t in (False, True)] == [off, on]
    assert (template.thinks_by_default() is None) == (off == on)


@pytest.mark.parametrize("default", [True, False])
def test_the_switch_starts_where_the_template_has_it(default):
    source = f"{{{{ enable_thinking | default({default}) }}}}"
    assert ChatTemplate({"default": source}, {}).thinks_by_default() is default


@pytest.mark.parametrize(
    ("chat_format", "prompt", "thoughts", "answer", "spelled"),
    [
        (CHATML, "", "", "ab ", "ab "),
        (CHATML, "", "hm", "", "<think>\nhm"),
        (CHATML, "<think>\n", "hm", "ab", "hm\n</think>\n\nab"),
        (CHATML, "</think>\n\n", "hm", "ab", "ab"),
        (HARMONY, "", "", "ab", "<|channel|>final<|message|>ab"),
    ],
)
def test_a_reply_so_far_is_spelled_as_it_was_written(
    chat_format, prompt, thoughts, answer, spelled
):
    so_far = {"reasoning_content": thoughts, "content": answer}
    assert spell_reply_so_far(chat_format, prompt, so_far) == spelled


def test_a_continued_answer_keeps_its_first_space(tmp_path):
    model = local_model(tmp_path, ScriptedGenerator([*spell(" b"), IM_END]))
    events = reply(model, reply_so_far={"content": "a"})
    assert events[0].text == PROMPT + "a"
    assert "".join(e.text for e in events if isinstance(e, Text)) == " b"


def test_continued_reasoning_stays_reasoning(tmp_path):
    model = local_model(tmp_path, ScriptedGenerator([*spell("m"), END_THINK, *spell("4"), IM_END]))
    assert reply(model, reply_so_far={"reasoning_content": "h"})[2:4] == [Reasoning("m"), Text("4")]


def test_a_reply_reports_its_prompt_cache_settings_and_antiprompt(tmp_path):
    class MostlyCached(ScriptedGenerator):
        def generate(self, prompt, sampling, stop, mask, repeatable):
            yield Progress("prompt", 0, len("assistant\n"))
            yield from spell("a<|im_start|>")

    prompted, *_, finished = reply(local_model(tmp_path, MostlyCached([])), sampling={"seed": 7})
    assert isinstance(prompted, Prompted)
    assert (prompted.text, prompted.settings["seed"]) == (PROMPT, 7)
    assert prompted.text[prompted.cached_characters :] == "assistant\n"
    assert finished.usage.prompt_tokens - finished.usage.cached_tokens == 10
    assert finished.marker == "<|im_start|>"


def test_a_prompt_is_measured_even_when_it_cannot_fit(tmp_path):
    model = local_model(tmp_path, generator := ScriptedGenerator([IM_END]))
    reply(model)
    small = local_model(tmp_path, ScriptedGenerator([], context_length=8))
    for each in (model, small):
        assert each.measure(ChatRequest(QUESTION), StopFlag()).tokens == len(generator.prompts[0])
