import pytest

from engine.chat.formats import CHATML, GRANITE, LLAMA3, MISTRAL, UNRECOGNISED, ZEPHYR
from engine.chat.template import load_chat_template
from engine.checkpoint.opening import open_checkpoint
from engine.errors import DunnockError
from engine.protocol import ChatRequest
from tests.support.scripted import write_text_files

FIG = ChatRequest([{"role": "user", "content": "fig"}])
CHAT = ChatRequest(
    [
        {"role": role, "content": content}
        for role, content in zip(["system", "user", "assistant", "user"], "SQAR", strict=True)
    ]
)


def test_the_jinja_file_wins_over_the_config_which_wins_over_the_json_file(tmp_path):
    write_text_files(
        tmp_path,
        "jinja ü",
        tokenizer_config={"chat_template": "config"},
        chat_template={"chat_template": "json"},
    )
    (tmp_path / "tokenizer.json").unlink()
    for name, prompt in [
        ("chat_template.jinja", "jinja ü"),
        ("tokenizer_config.json", "config"),
        ("chat_template.json", "json"),
    ]:
        template = load_chat_template(open_checkpoint(tmp_path), CHATML)
        assert (template.render(FIG), template.notice) == (prompt, None)
        (tmp_path / name).unlink()


def test_named_templates_and_added_token_objects(tmp_path):
    config = {
        "bos_token": {"__type": "AddedToken", "content": "<s>"},
        "eos_token": None,
        "chat_template": [
            {"name": "tool_use", "template": "with tools"},
            {"name": "default", "template": "{{ bos_token }}{{ eos_token }}plain"},
        ],
    }
    template = load_chat_template(
        open_checkpoint(write_text_files(tmp_path, None, tokenizer_config=config)), CHATML
    )
    assert template.render(FIG) == "<s>plain"
    assert template.render(ChatRequest(FIG.messages, tools=[{}])) == "with tools"


def test_special_tokens_come_from_the_older_map_too(tmp_path):
    write_text_files(tmp_path, "{{ bos_token }}", special_tokens_map={"bos_token": "<b>"})
    assert load_chat_template(open_checkpoint(tmp_path), CHATML).render(FIG) == "<b>"


@pytest.mark.parametrize(
    ("saved", "message"),
    [(7, "not text"), (" ", "empty"), ([{"name": "rag", "template": "x"}], "named 'default'")],
)
def test_an_unusable_template_entry_is_refused(tmp_path, saved, message):
    write_text_files(tmp_path, None, tokenizer_config={"chat_template": saved})
    with pytest.raises(DunnockError, match=message):
        load_chat_template(open_checkpoint(tmp_path), CHATML)


@pytest.mark.parametrize(
    ("chat_format", "ending"),
    [
        (CHATML, "A<|im_end|>\n<|im_start|>user\nR<|im_end|>\n<|im_start|>assistant\n"),
        (LLAMA3, "R<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"),
        (MISTRAL, "<s>[INST] S\n\nQ [/INST] A</s>[INST] R [/INST]"),
        (GRANITE, "R<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|>"),
    ],
)
def test_a_base_model_gets_the_fallback_with_a_notice(tmp_path, chat_format, ending):
    template = load_chat_template(open_checkpoint(write_text_files(tmp_path, None)), chat_format)
    assert template.format is chat_format
    assert chat_format.name in template.notice
    assert template.render(CHAT).endswith(ending)


def test_a_family_without_a_fallback_asks_for_a_template(tmp_path):
    with pytest.raises(DunnockError, match="no chat template"):
        load_chat_template(open_checkpoint(write_text_files(tmp_path, None)), ZEPHYR)


def test_the_format_follows_the_template_and_not_the_family(tmp_path):
    assert load_chat_template(open_checkpoint(write_text_files(tmp_path)), LLAMA3).format is CHATML


def test_an_unknown_template_gets_no_other_formats_markers(tmp_path):
    source = "{# was <|im_start|> and <|im_end|> #}Q: {{ messages[0].content }}\nA:"
    template = load_chat_template(open_checkpoint(write_text_files(tmp_path, source)), CHATML)
    assert template.format is UNRECOGNISED
    assert template.render(FIG) == "Q: fig\nA:"


def test_tools_are_not_escaped_and_arguments_become_a_mapping(tmp_path):
    source = (
        "{{ tools | tojson }}"
        "{% for c in messages[0].tool_calls %} {{ c.function.arguments | tojson }}{% endfor %}"
    )
    calls = [{"function": {"arguments": text}} for text in ('{"city":"Łódź"}', "", '{"cut')]
    request = ChatRequest([{"tool_calls": calls}], tools=[{"description": "größer <5 & 'klein'"}])
    prompt = load_chat_template(open_checkpoint(write_text_files(tmp_path, source)), CHATML).render(
        request
    )
    assert prompt == """[{"description": "größer <5 & 'klein'"}] {"city": "Łódź"} {} "{\\"cut\""""
    assert calls[0]["function"]["arguments"] == '{"city":"Łódź"}'
