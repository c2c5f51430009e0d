import httpx2
import openai
import pytest

from tests.support.scripted_model import ScriptedModel
from tests.support.serving import KEY, serving


@pytest.fixture
def model():
    return ScriptedModel()


@pytest.fixture
def server(model):
    with serving(model.open, "maker/pear") as server:
        yield server


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {KEY}"}
    with httpx2.Client(base_url=server.url, headers=headers, trust_env=False, timeout=30) as http:
        yield http


@pytest.fixture
def client(server, http):
    # Strict, so that the client's own schema judges every answer.
    return openai.OpenAI(
        base_url=server.url,
        api_key=KEY,
        http_client=http,
        max_retries=0,
        _strict_response_validation=True,
    )


@pytest.fixture
def ask(client):
    def ask(text="Hi", **options):
        usual = {"model": "maker/pear", "messages": [{"role": "user", "content": text}]}
        return client.chat.completions.create(**usual | options)

    return ask
