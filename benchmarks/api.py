"""The local API beside the command line, and with 20 clients at once.

python -m benchmarks.api [--model MODEL] [--rounds N] [--tokens N] [--threads N]
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx2
import openai

from benchmarks.contest import show

_DUNNOCK = [sys.executable, "-m", "app"]
_KEY = "benchmark"
_TOPICS = "rivers", "bread", "bridges", "owls", "clocks", "glass", "tides"
_CLIENTS = 20


def command_line_rates(options, prompt, tokens):
    """Tokens per second by the engine's own clock, over the whole reply and over writing alone."""
    command = [*_DUNNOCK, "run", *options, prompt, "--json", "--temperature=0", "--seed=1"]
    output = subprocess.check_output(
        [*command, f"--max-tokens={tokens}"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    run = json.loads(output)
    written, seconds = run["completion_tokens"], run["completion_seconds"]
    return written / (run["prompt_seconds"] + seconds), (written - 1) / seconds


def ask(client, model, prompt, tokens, stream, seed=None):
    """The text, and the same two rates by the client's clock."""
    began = first_text = time.perf_counter()
    answer = client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": prompt}],
        temperature=0,
        seed=seed,
        max_tokens=tokens,
        **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
    )
    if stream:
        text = ""
        for chunk in answer:
            first_text = first_text if text else time.perf_counter()
            text += "".join(choice.delta.content or "" for choice in chunk.choices)
        written = chunk.usage.completion_tokens
    else:
        text, written = answer.choices[0].message.content, answer.usage.completion_tokens
    ended = time.perf_counter()
    return text, written / (ended - began), (written - 1) / (ended - first_text)


def compare_speed(client, options, rounds, tokens):
    rates = defaultdict(list)
    for topic in _TOPICS[:rounds]:
        prompt = f"Write a long essay about {topic}."
        whole, writing = command_line_rates(options, prompt, tokens)
        for kind, stream in ("whole", False), ("streamed", True):
            # With a seed, the server has no cached prompt or history, as the command line has none.
            _, api_whole, api_writing = ask(client, options[0], prompt, tokens, stream, seed=1)
            rates[kind].append((api_whole, whole))
        # A new process reads its first prompt slowly, which flatters the API in the other rows.
        rates["streamed, writing alone"].append((api_writing, writing))
    for kind, pairs in rates.items():
        row = f"API against the command line: {kind}"
        ratio = median(api / command_line for api, command_line in pairs)
        show(row, *map(median, zip(*pairs, strict=True)), "tokens/s", ratio, "0.95")


def crowd(client, model):
    def own_number(index):
        prompt = f"Repeat this number and nothing else: {7001 + 37 * index}"
        # Without a seed, what is cached from other requests could tip a near tie.
        return ask(client, model, prompt, 16, stream=index % 2, seed=1)[0]

    began = time.perf_counter()
    alone = [own_number(index) for index in range(_CLIENTS)]
    between = time.perf_counter()
    with ThreadPoolExecutor(_CLIENTS) as pool:
        together = list(pool.map(own_number, range(_CLIENTS)))
    at_once, in_turn = time.perf_counter() - between, between - began
    show(f"{_CLIENTS} clients at once, against in turn", at_once, in_turn, "s", in_turn / at_once)
    same = sum(first == second for first, second in zip(alone, together, strict=True))
    print(f"Of {_CLIENTS} clients, {same} got the answer that they get alone.")
    print(f"{len(set(alone))} of those answers differ from each other.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, len(_TOPICS) + 1))
    parser.add_argument("--tokens", type=int, default=192)
    parser.add_argument("--threads", type=int, default=0)
    chosen = parser.parse_args()
    options = [chosen.model, f"--threads={chosen.threads}"]
    command = [*_DUNNOCK, "serve", *options, "--port=0", f"--api-key={_KEY}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (url := server.stdout.readline().strip()):
                sys.exit("The server did not start.")
            http = httpx2.Client(trust_env=False, timeout=600)
            client = openai.OpenAI(base_url=url, api_key=_KEY, http_client=http, max_retries=0)
            compare_speed(client, options, chosen.rounds, chosen.tokens)
            crowd(client, chosen.model)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
