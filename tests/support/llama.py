"""The real llama-server, with a tiny model and a real chat template."""

import contextlib
import json
import random
import re
import subprocess

import httpx

from tests.support import items
from tests.support.generator import Writer
from tests.support.item_writers import WRITERS
from tests.support.messages import CASES, assistant, call, calls, chat, result, system, user
from tests.support.running import CHAT, ROOT, answers, eventually, free_port, stop

TOOLS_FOLDER = ROOT / ".tools"
SERVER = TOOLS_FOLDER / "conda/bin/llama-server"
TEMPLATES = TOOLS_FOLDER / "templates"
STOP_AT_ONCE = {"max_tokens": 1, "logit_bias": [[2, 100]]}
# Messages ignores logit_bias, and the toy's answer can then fail to parse. Counting renders without running the model.
JUDGING_PATHS = {"chat": CHAT, "responses": "/v1/responses", "messages": "/v1/messages/count_tokens"}
HEALTHY_LOOP = chat(user(), calls(call("abcDEF123"), content=""), result("abcDEF123"))


@contextlib.contextmanager
def llama_server(template, *flags, port=None):
    """Yields its URL, or None if this build cannot load the template."""
    port = port or free_port()
    options = f"--host 127.0.0.1 --port {port} -t 1 -np 1 -c 32768 -fa off --offline --no-webui --jinja".split()
    command = [SERVER, "-m", TOOLS_FOLDER / "tiny.gguf", *options, "--chat-template-file", template, *flags]
    shows_prompts = {"LLAMA_SERVER_SLOTS_DEBUG": "1"}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=shows_prompts)
    url = f"http://127.0.0.1:{port}"
    try:
        eventually(lambda: process.poll() is not None or answers(f"{url}/health"), 60)
        yield url if process.poll() is None else None
    finally:
        stop(process)


def real_model(context, template=TEMPLATES / "llama.cpp/Qwen-Qwen2.5-7B-Instruct.jinja", flags=()):
    """Serve SmolLM2 1.7B, which `make real-model` provides. It gets Qwen's template, since its own has no tools."""
    return llama_server(
        template, "-m", TOOLS_FOLDER / "smollm2.gguf", "-t", "2", "-c", str(context), "--cache-ram", "0", *flags
    )


def llama_client(url="", timeout=120):
    """It reuses no connection, because the server closes one after a stream without saying so."""
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, trust_env=False, timeout=timeout, limits=limits)


def damaged_histories(generated=30):
    """The samples, shapes that templates dislike, and seeded mixtures of damage. The tiny model cannot see images."""
    histories = {case["name"]: case["request"] for case in CASES}
    histories |= {
        "two system messages": chat(system(), system("and kind"), user()),
        "late system message": chat(user(), assistant(), system(), user()),
        "no user": chat(system(), calls(), result()),
        "assistant first": chat(assistant(), user()),
        "user straight after a result": chat(user(), calls(), result(), user()),
        "null keys": chat(user(), assistant(name=None, reasoning_content=None, tool_call_id=None), user()),
        "reasoning without content": chat(user(), {"role": "assistant", "reasoning_content": "hm"}, user()),
        "reasoning and text beside a call": chat(user(), calls(content="a", reasoning_content="hm"), result()),
    }
    mixtures = ((f"mixture {seed}", Writer(random.Random(seed)).damaged()) for seed in range(1000))
    histories |= [pair for pair in mixtures if not re.search("image_url|novel", json.dumps(pair[1]))][:generated]
    return {name: {**request, "model": "m", "seed": 1, **STOP_AT_ONCE} for name, request in histories.items()}


def damaged_items(api, generated=40):
    """The same for Responses or Messages, without those that only the provider that stored them could take."""
    stored = re.compile(r'"(previous_response_id|compaction|thread|async|status": "running)"')
    histories = {case["name"]: case["request"] for case in items.API_CASES if case["api"] == api}
    histories = {name: request for name, request in histories.items() if not stored.search(json.dumps(request))}
    if api == "messages":  # the server leaves these blocks out, and with them their message
        pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
        sealed, searched = [{"type": "redacted_thinking", "data": "x"}], [items.server_call(), items.server_result()]
        histories |= {
            "only a file": items.messages(user(), assistant(), user([pdf]), assistant(), user()),
            "a file by a result": items.messages(
                user(), assistant([items.tool_use()]), user([items.tool_result(), pdf])
            ),
            "only sealed thinking": items.messages(user(), assistant(sealed), user()),
            "only a search": items.messages(user(), assistant(searched), user()),
        }
    for seed in range(generated):
        request = WRITERS[api](random.Random(seed)).damaged()
        # The toy cannot see images, and what the user has just attached is never removed.
        if re.search("iVBOR|novel", json.dumps(request)):
            request["input" if api == "responses" else "messages"] += [assistant(), user()]
        histories[f"mixture {seed}"] = request
    stop = {"max_output_tokens": 1, "logit_bias": STOP_AT_ONCE["logit_bias"]} if api == "responses" else {}
    return {name: {**request, "model": "m", "seed": 1, **stop} for name, request in histories.items()}
