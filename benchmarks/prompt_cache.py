"""The share of a growing conversation's prompt tokens that the real llama-server takes from its cache."""

import json

from benchmarks.report import table
from tests.support.llama import STOP_AT_ONCE, TEMPLATES, llama_client, llama_server
from tests.support.marked import PATHS, UNPARSED, written_in
from tests.support.messages import CUT, assistant, call, calls, result, system, user
from tests.support.running import Proxy

MODELS = {
    "Qwen 3.6": "qwen3_6.jinja",
    "gpt-oss": "llama.cpp/openai-gpt-oss-120b.jinja",
    "Mistral Nemo": "llama.cpp/mistralai-Mistral-Nemo-Instruct-2407.jinja",
}
TURNS = 16
DAMAGE = {2: "cut", 4: "empty turns", 6: "no result", 8: "reused id", 10: "no call", 12: "stalled"}


def _turn(number, damage, is_damaged):
    """What the agent adds to its history before one more request. A healthy stall is ended by the user."""
    damage = damage if is_damaged else "user speaks" * (damage == "stalled")
    call_id = f"call{number - (damage == 'reused id'):05}"
    asking = calls(call(call_id, CUT if damage == "cut" else json.dumps({"path": f"{number}.py"})), content="")
    answer, promise = result(call_id, f"line {number}\n" * 30), assistant("I will read the next one.")
    return {
        "empty turns": [asking, answer, assistant(""), assistant("")],
        "no result": [asking],
        "no call": [asking, answer, result("gone00000", "lost")],
        "stalled": [asking, answer, promise, assistant("")],
        "user speaks": [asking, answer, promise, user("Continue.")],
    }.get(damage, [asking, answer])


def requests(api, task, damaged):
    history = [system(f"{task}. " + "Work with care. " * 60), user("Read them all")]
    for number in range(TURNS):
        yield {**written_in(api, history), "max_output_tokens": 1, **STOP_AT_ONCE}
        history = history + _turn(number, DAMAGE.get(number), damaged)


def cached_and_all(usage):
    if "cache_read_input_tokens" in usage:
        return usage["cache_read_input_tokens"], usage["cache_read_input_tokens"] + usage["input_tokens"]
    word = "prompt" if "prompt_tokens" in usage else "input"
    return usage[f"{word}_tokens_details"]["cached_tokens"], usage[f"{word}_tokens"]


def tokens(url, api, task, damaged=False):
    """For each request, how many came from the cache, and how many its prompt had."""
    with llama_client(url) as client:
        replies = [client.post(PATHS[api], json=each).raise_for_status() for each in requests(api, task, damaged)]
    return [cached_and_all(each.json()["usage"]) for each in replies]


def share(counts):
    """Without the first request, whose share depends on the run before it."""
    return sum(cached for cached, _ in counts[1:]) / sum(whole for _, whole in counts[1:])


def runs(template, api):
    """Healthy and direct, healthy through a new proxy, and damaged through it."""
    with llama_server(TEMPLATES / template, UNPARSED, "--cache-ram", "0") as url, Proxy(url) as proxy:
        return [tokens(url, api, "A"), tokens(proxy.url, api, "B"), tokens(proxy.url, api, "C", damaged=True)]


def measure():
    rows = [
        [f"{model}, {api}", *(f"{share(each):.1%}" for each in runs(template, api))]
        for model, template in MODELS.items()
        for api in PATHS
    ]
    return table(["Prompt tokens from the cache", "Healthy, direct", "Healthy, chatmend", "Damaged, chatmend"], rows)


if __name__ == "__main__":
    print(measure())
