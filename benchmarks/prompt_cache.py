"""Ways to hold one conversation, against the prompt cache of llama.cpp's server.

    LLAMA_MODEL=model.gguf python -m benchmarks.prompt_cache

It needs `llama-server` on PATH, or in LLAMA_SERVER, and a ChatML model with a context of 8,192 tokens.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

import httpx2
import openai

from benchmarks import prompt_cache_story as story
from freshcall.usage import cost

TURNS = 20
OUTPUT_LIMIT = 8
PRICED_AT = datetime(2026, 12, 15, 12, tzinfo=UTC)
AGENTS = {
    "Rewrite the context each turn": partial(story.rewrite_each_turn, reads=True),
    "Rewrite, and skip the reads": partial(story.rewrite_each_turn, reads=False),
    "Append; call the model on every event": partial(story.append, on_every_event=True),
    "Append; call it only when needed": partial(story.append, on_every_event=False),
}
# Small models' own templates leave tools and calls out of the prompt, which would flatter every run.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}<tool_call>"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@contextmanager
def cold_server(program, model):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 8192 --parallel 1 --threads 1 --jinja".split()
    command = [program, "--model", model, *options, "--chat-template", TEMPLATE]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx2.Client(trust_env=False, timeout=600) as http:
            while not is_healthy(http, port):
                if server.poll() is not None:
                    raise SystemExit(f"{program} could not serve {model}")
                time.sleep(0.1)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", http_client=http)
    finally:
        server.terminate()
        server.wait()


def is_healthy(http, port):
    with suppress(httpx2.TransportError):
        return http.get(f"http://127.0.0.1:{port}/health").is_success
    return False


def measure(agent, client):
    home, responses = story.Home(), []

    def ask(**request):
        settings = {"model": "local", "max_tokens": OUTPUT_LIMIT, "temperature": 0}
        responses.append(client.chat.completions.create(**request | settings).to_dict())
        return responses[-1]

    agent(home, TURNS, ask)
    usages = [response["usage"] for response in responses]
    prompts = [usage["prompt_tokens"] for usage in usages]
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
    kept = [now / before for (before, _), now in zip(pairwise(prompts), cached[1:], strict=True)]
    as_anthropic = [
        {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": usage["prompt_tokens"] - read,
            "output_tokens": usage["completion_tokens"],
        }
        for usage, read in zip(usages, cached, strict=True)
    ]
    return {
        "Events": home.events,
        "Requests": len(responses),
        "Input tokens": f"{sum(prompts):,}",
        "From the cache": f"{sum(cached) / sum(prompts):.1%}",
        "Tokens computed": f"{sum(prompts) - sum(cached):,}",
        "Least of the previous request reused": f"{min(kept):.1%}",
        "Prompt time": f"{sum(response['timings']['prompt_ms'] for response in responses) / 1000:.0f} s",
        "Estimate at claude-sonnet-4-6 prices": estimate("anthropic", "claude-sonnet-4-6", as_anthropic),
        "Estimate at deepseek-v4-flash prices": estimate("deepseek", "deepseek-v4-flash", usages),
        "Actions on outdated state": home.outdated_actions,
        "Repeated writes": home.repeated_writes,
    }


def estimate(provider, model, usages):
    return f"${sum(cost(provider, model, usage, at=PRICED_AT) for usage in usages):.4f}"


def main():
    program, model = (
        shutil.which(os.environ.get("LLAMA_SERVER", "llama-server")),
        os.environ.get("LLAMA_MODEL"),
    )
    if not (program and model):
        print("Skipped: set LLAMA_MODEL to a GGUF file, and put llama-server on PATH or in LLAMA_SERVER.")
        return
    columns = []
    for agent in AGENTS.values():
        with cold_server(program, model) as client:
            columns.append(measure(agent, client))
    print(f"| {TURNS} turns | {' | '.join(AGENTS)} |\n|---|{'--:|' * len(AGENTS)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(str(column[row]) for column in columns)} |")


if __name__ == "__main__":
    main()
