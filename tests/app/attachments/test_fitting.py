import pytest

from app.attachments.passages import cut
from app.chats.options import ChatOptions
from app.conversation import Conversation
from app.draft import written
from engine.chat.messages import AttachmentPart, Message, TextPart
from engine.events import Passage, Progress
from engine.stopping import StopFlag, Stopped
from tests.support.scripted_model import ScriptedModel


def diary(needle):
    lines = [f"Day {number} was like the day before it." for number in range(1, 1001)]
    lines[699] = needle
    return AttachmentPart("\n".join(lines), "diary.txt")


def answer(model, *messages):
    events = list(Conversation(messages, ChatOptions()).answer(model, StopFlag()))
    passages = [event for event in events if isinstance(event, Passage)]
    return model.requests[-1].messages[-1]["content"], passages


def test_a_file_that_fits_is_given_whole_before_the_question():
    given = answer(ScriptedModel(), written("Sum?", (AttachmentPart("a,b\n1,2", "t.csv"),)))
    assert given == ("[File: t.csv]\na,b\n1,2\n[End of file]\n\nSum?", [])


@pytest.mark.parametrize(
    ("needle", "question"),
    [
        ("Two otters swam past.", 'Was the "otter" seen? NOT (*'),
        ("我住在北京市", "北京在哪里？"),
        ("We ate at the café.", "Which CAFE?"),
    ],
)
def test_a_long_file_is_searched_also_for_a_later_question(needle, question):
    earlier = written("Read this", (diary(needle),)), Message("assistant", (TextPart("OK"),))
    prompt, (passage,) = answer(ScriptedModel(), *earlier, written(question))
    assert needle in passage.text
    assert passage.text in prompt
    first, last = map(int, passage.source.removeprefix("diary.txt, lines ").split("–"))
    assert passage.text.splitlines() == diary(needle).text.splitlines()[first - 1 : last]


@pytest.mark.parametrize("question", ["", "Please summarise this", "总结一下"])
def test_a_summary_reads_every_line_in_parts_that_fit(question):
    model, file = ScriptedModel(), diary("Two otters swam past.")
    for _ in range(40):
        model.will_reply("note " * 80)
    _, passages = answer(model, written(question, (file,)))
    prompts = [request.messages[-1]["content"] for request in model.requests]
    assert max(map(model.count_tokens, prompts)) < model.info.context_length * 3 // 4
    assert set(file.text.splitlines()) <= set("\n".join(prompts).splitlines())
    assert passages[0].source.startswith("Summary of diary.txt, lines 1–")
    assert passages[-1].source.endswith("–1000")


def test_stop_ends_the_reading_in_parts():
    model, stop = ScriptedModel(), StopFlag()
    events = Conversation([written("", (diary("x"),))], ChatOptions()).answer(model, stop)
    assert isinstance(next(events), Progress)
    stop.set()
    with pytest.raises(Stopped):
        next(events)


def test_a_title_is_not_taken_for_a_tables_header():
    table = AttachmentPart("Fruit, 2024;\nfruit;price\n" + "plum;3\n" * 100, "t.csv")
    assert list(cut(table, 100))[-1].text.startswith("fruit;price\nplum")


def test_passages_of_a_table_repeat_its_header_and_those_of_a_pdf_name_pages():
    table = AttachmentPart("fruit,count\n" + "plum,3\n" * 100, "t.csv")
    assert {passage.text.partition("\n")[0] for passage in cut(table, 100)} == {"fruit,count"}
    book = AttachmentPart("\n\f".join(["word " * 15] * 3), "b.pdf")
    assert [p.source for p in cut(book, 100)] == [f"b.pdf, page {n}" for n in (1, 2, 3)]
