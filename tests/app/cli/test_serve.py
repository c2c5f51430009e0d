import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import openai
import pytest

SCRIPTED = """
from app.cli import main, serve
from tests.support.scripted_model import ScriptedModel
serve.model_opener = lambda settings: ScriptedModel().open
main()
"""
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Rome"]}}, "required": ["city"]}


@contextmanager
def serve(root, program, *options):
    command = [sys.executable, *program, "serve", *map(str, options), "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=root, text=True, **pipes) as process:
        try:
            process.url = process.stdout.readline().strip()
            assert process.url, process.stderr.read()
            yield process
        finally:
            process.kill()


def connect(process, key):
    http = httpx2.Client(trust_env=False, timeout=120)
    return openai.OpenAI(base_url=process.url, api_key=key, http_client=http, max_retries=0)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_it_makes_up_a_key_and_ends_cleanly(request, ending, status):
    with serve(request.config.rootpath, ["-c", SCRIPTED], "pear") as process:
        banner, key = process.stderr.readline(), process.stderr.readline().split()[-1]
        assert banner.startswith("pear: Llama")
        assert [model.id for model in connect(process, key).models.list()] == ["pear"]
        with pytest.raises(openai.AuthenticationError):
            connect(process, "wrong").models.list()
        process.send_signal(ending)
        assert process.wait(30) == status
        assert process.stderr.read() == "Serving pear. Ctrl-C stops.\n"


def test_a_taken_port_is_refused_before_any_download(cli, hub):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "maker/pear", "--port", taken.getsockname()[1])
    assert (result.exit_code, hub.requests) == (1, [])
    assert "another program is using it" in result.stderr


@pytest.mark.real_model
def test_a_real_model(request, published_model):
    folder = published_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    options = folder, "--api-key", "k", "--context-length", 512, "--threads", 1
    with serve(request.config.rootpath, ["-m", "app"], *options) as process:
        completions = connect(process, "k").chat.completions

        def ask(text, **options):
            messages = [{"role": "user", "content": text}]
            usual = {"model": str(folder), "messages": messages, "max_tokens": 16, "temperature": 0}
            return completions.create(**usual | options).choices[0].message.content

        assert "Paris" in (whole := ask("What is the capital of France?"))
        assert ask("What is the capital of France?", stop="Paris") == whole.partition("Paris")[0]
        stories = [ask("Tell a story.", temperature=1.5, seed=seed) for seed in (1, 1, 2)]
        assert stories[0] == stories[1] != stories[2]
        shape = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
        answer = ask("Name a city.", response_format=shape, max_tokens=100)
        assert json.loads(answer)["city"] in ("Oslo", "Rome")
        long_chat = [{"role": role, "content": "plum " * 300} for role in ("user", "assistant")]
        with pytest.raises(openai.BadRequestError) as refusal:
            ask("", messages=[*long_chat, {"role": "user", "content": "Hi"}])
        assert refusal.value.code == "context_length_exceeded"
