"""Under a rule that is not marked as lossy, every value that the model or the provider would use survives."""

import json
import random
import re
from collections import Counter

import pytest

from proxy.apis import APIS, RULES
from proxy.repair import repair
from tests.support.generator import Writer
from tests.support.item_writers import WRITERS
from tests.support.items import encrypted, responses, said
from tests.support.messages import calls, chat, result, system, text, user

USED = re.compile(r"<[A-Z]\d+>|orphaned|used-\d+|iVBOR[\w+/]+|ours:rs_\d+|\"strict\"|\"thinking\": \{")
OFF = dict.fromkeys(RULES, False)
SETTINGS = {
    "unsupported-field": [{"remove": ["name", "part.cache_control", "part.strict", "item.phase"]}],
    "reasoning-only": [True, {"action": "drop"}],
    "foreign-reasoning": [{"refuses": each} for each in ("plain", "opaque", "encrypted")],
    "empty-assistant": [True, {"keep_unknown": False}],
    "cache-markers": [{"limit": 1}],
    "late-system": [True, {"leading_too": True}],
    "oversized-arguments": [{"max_length": 20}],
    "broken-server-call": [True, {"foreign": True}],
    "trailing-assistant": [{"refuses_prefill": True, "trim": True}],
}
RARE = {
    "chat": [
        chat(user(), calls(content=[text("a", cache_control="used-1")], reasoning_content="hm"), result()),
        chat(system(name="used-1"), system(name="used-2"), user()),
    ],
    "responses": [
        responses(
            user(), encrypted(), said("assistant", **keys), user(), encrypted(2), said("assistant", id="m"), user()
        )
        for keys in ({}, {"id": "m"})
    ],
}


def decorated(api, seed):
    """A damaged request, with names, cache markers, signatures and long arguments that are each told apart."""
    rng, numbers = random.Random(seed), iter(range(10**6))
    request = json.loads(json.dumps((Writer(rng) if api == "chat" else WRITERS[api](rng)).damaged()))
    request["tools"] = [{**each, "strict": True} for each in request["tools"]]
    request["thinking"] = {"type": "enabled"}

    def decorate(value):
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            decorate(each)
        if not isinstance(value, dict):
            return
        used = f"used-{next(numbers)}"
        is_said = USED.search(json.dumps(value.get("content") or value.get("text")))
        if value.get("type") == "text" and is_said and api != "responses" and rng.random() < 0.15:
            value["cache_control"] = {"type": used}
        elif value.get("role") in ("system", "user", "assistant") and is_said and api == "chat" and rng.random() < 0.3:
            value["name"] = used
        elif value.get("signature") or value.get("reasoning_content") == "hm":
            value["signature" if "signature" in value else "reasoning_content"] = used
        elif value.get("type") == "server_tool_use":
            value["input"] = {"query": used}
        elif isinstance(cut := value.get("arguments"), str) and cut.endswith(("si", "0")):
            value["arguments"] = f"{cut} {'x' * 200} {used}"

    decorate(request)
    return request


@pytest.fixture(scope="module")
def losses():
    found = {}
    for api, each_api in APIS.items():
        for request in (*(decorated(api, seed) for seed in range(80)), *RARE.get(api, ())):
            before = Counter(set(USED.findall(json.dumps(request))))
            for name in each_api.rules:
                for override in SETTINGS.get(name, [True]):
                    after = repair(request, rules={**OFF, name: override}, api=api).request
                    if after is not request and (lost := before - Counter(USED.findall(json.dumps(after)))):
                        found.setdefault(name, (api, lost, request))
    return found


def test_a_rule_that_is_not_marked_loses_nothing(losses):
    assert {name: lost[:2] for name, lost in losses.items() if not RULES[name].lossy} == {}


def test_the_judge_sees_losses(losses):
    assert losses.keys() >= {
        "unsupported-field",
        "orphan-result",
        "text-parts",
        "unsupported-media",
        "role-alternation",
    }
