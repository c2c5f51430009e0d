import pytest

from app.chats.store import ChatStore
from app.opening import model_opener
from app.settings import Settings
from ui.preferences import Preferences
from ui.services import Services


@pytest.mark.real_model
def test_a_real_model_holds_a_chat_in_the_window(launch, published_model, monkeypatch):
    from engine.generation.sampling import Sampling

    greedy = Sampling(temperature=0)
    monkeypatch.setattr(Sampling, "from_generation_config", lambda config: greedy)
    settings = Settings(context_length=1024)
    services = Services(ChatStore(), Preferences(settings), model_opener(lambda: settings))
    folder = published_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    user = launch(str(folder), services, timeout=300_000)
    user.ask("What is the capital of France? Answer in one sentence.")
    assert "Paris" in user.answer().toPlainText()
    user.ask("What is the capital of Italy?")
    assert "Rome" in user.answer().toPlainText()
    assert user.shows("of 1,024 tokens")
    history = user.services.store.history(user.transcript.message_ids[-1])
    first, second = (stored.outcome for stored in history[1::2])
    assert (first.ending, second.ending) == ("stop", "stop")
    assert second.usage.prompt_tokens > first.usage.prompt_tokens + first.usage.completion_tokens
