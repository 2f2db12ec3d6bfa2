"""A run that starts from a checkpoint must give just what a whole one gives."""

import dataclasses
import functools
import json
import os
import pickle
import random
import tracemalloc
from collections import Counter

import pytest

from proxy import codec
from proxy.apis import APIS, RULES
from proxy.errors import ProxyError
from proxy.history.history import History
from proxy.pipeline.checkpoints import CheckpointCache, Checkpoints
from proxy.pipeline.policy import LoopLimits, Policy, ShapeLimits
from proxy.pipeline.prepare import Body, prepare
from proxy.repair import repair
from proxy.repair.plan import make_plan
from proxy.repair.profiles import PROFILES, profile_layers
from proxy.replies.recall import ReasoningStore, Recall
from proxy.rules.rule import Options, rule
from tests.support import items
from tests.support.messages import CUT, assistant, call, calls, chat, result, user
from tests.support.sessions import Session

STEPS = int(os.environ.get("CHECKPOINT_STEPS", "30"))  # for each profile in each API
SESSION_LENGTH = 30
SETTINGS = {
    "call-id-format": [{"format": "nine"}, {"format": "kimi"}],
    "trailing-assistant": [{"refuses_prefill": True}],
    "reasoning-only": [{"action": "drop"}, {"action": "drop-last"}],
    "displaced-result": [{"strict": True}],
    "late-system": [{"leading_too": True}, True],
    "unsupported-field": [{"remove": ["item.phase", "part.cache_control", "name"]}],
}


class Rig:
    """The pipeline for one caller, with checkpoints and without."""

    def __init__(self, api, profile="generic", max_bytes=1 << 25, **policy):
        self.api, self.profile, self.rules = APIS[api], profile, {}
        self.checkpoints, self.store, self.policy = Checkpoints(max_bytes), ReasoningStore(1 << 25, 3600), policy
        self._plan = functools.cache(self._make_plan)

    def _make_plan(self, model, rules):
        return make_plan(*profile_layers(self.profile, model, api=self.api.name), json.loads(rules))

    def prepare(self, body, caller="me"):
        policy = Policy(
            [],
            lambda _: {},
            lambda model, _: self._plan(model, json.dumps(self.rules)),
            **{"shape": ShapeLimits(), "loops": LoopLimits(), **self.policy},
            recall=functools.partial(Recall, self.store, b"me"),
            cache=CheckpointCache(self.checkpoints, caller) if caller else None,
        )
        return prepare(Body(body, body), self.api, policy)

    def both(self, body):
        """The resumed one, once it has been compared."""
        resumed, whole = self.prepare(body), self.prepare(body, None)
        assert whole.findings.failed_at is None
        assert resumed.body == whole.body
        assert resumed.findings.repairs == whole.findings.repairs
        assert described(resumed) == described(whole)
        return resumed


def described(prepared):
    findings, cursor = prepared.findings, prepared.recall and prepared.recall.cursor
    rest = dataclasses.replace(prepared, findings=None, recall=None, seconds=0)
    return rest, dataclasses.replace(findings, resumed=None), cursor and (cursor.chain, cursor.prompt)


def keep(prepared, reply, thought):
    for turn in APIS["chat"].turns_said([{**reply, "reasoning_content": thought}]):
        prepared.recall.keep(turn)


def some_rules(rng):
    on = rng.sample(sorted(RULES), rng.choice([0, 0, 3, 20]))
    off = rng.sample(sorted(RULES), rng.choice([0, 0, 0, 3]))
    return {**{name: rng.choice(SETTINGS.get(name, [True])) for name in on}, **dict.fromkeys(off, False)}


def play(api, profile, seed, seen):
    rng = random.Random(f"{api} {profile} {seed}")
    session, loops = Session(api, rng), LoopLimits(3, rng.choice([0, 2]), 25, "Go on.")
    rig = Rig(
        api, profile, loops=loops, collects_ids=rng.random() < 0.5, flags_images=True, repairing=rng.random() < 0.95
    )
    session.head["model"] = rng.choice(["m", "claude-opus-5-5", "kimi-k2", "gpt-5"])
    for step in range(SESSION_LENGTH):
        if step == 0 or rng.random() < 0.02:
            rig.rules = some_rules(rng)
        body = session.next_body()
        prepared = rig.both(body)
        seen[prepared.findings.resumed] += 1
        if prepared.recall and rng.random() < 0.7:  # the reply is what the session adds next
            reply = next(iter(session.coming), None)
            if api == "chat" and isinstance(reply, dict):
                keep(prepared, reply, f"thought {step}")
        if rng.random() < 0.01:
            for key, _ in rig.store.items()[:1]:
                rig.store.remove(key)
    if prepared.changed and not (prepared.recall or loops.nudge):  # splicing writes what the engine made
        made = repair(codec.load(body), profile, rules=rig.rules, api=api).request
        assert codec.load(prepared.body) == codec.load(codec.encode(made))


@pytest.mark.parametrize("api", APIS)
def test_a_resumed_run_gives_the_same_bytes_and_repairs_and_most_runs_resume(api):
    seen = Counter()
    for profile in PROFILES:
        for seed in range(STEPS // SESSION_LENGTH):
            play(api, profile, seed, seen)
    print(api, dict(seen))
    assert seen[True] > seen.total() / 2


def conversation(turns, task="a task", arguments='{"path": "a"}', call_id="call_{}", **keys):
    ids = [call_id.format(n) or None for n in range(turns)]
    exchanges = [
        [calls(call(each, arguments)), result(each, f"private {task} {n} " * 20)] for n, each in enumerate(ids)
    ]
    return json.dumps(chat(user(task), *(each for pair in exchanges for each in pair), **keys)).encode()


def resumes(rig, *bodies):
    return [rig.both(body).findings.resumed for body in bodies]


@pytest.mark.parametrize("call_id", ["call_{}", "the same", ""])
def test_a_conversation_resumes_from_its_third_request_whatever_its_ids(call_id):
    bodies = [conversation(turns, call_id=call_id) for turns in range(10, 30)]
    assert resumes(Rig("chat"), *bodies) == [False] * 2 + [True] * 18


def test_checkpoints_are_kept_apart_by_caller_and_plan():
    rig, body = Rig("chat"), conversation(10)
    assert resumes(rig, body, body, body)[-1]
    assert not rig.prepare(body, "another").findings.resumed
    rig.rules = {"call-id-format": {"format": "nine"}}
    assert resumes(rig, body, body) == [False, True]
    rig.rules = {}
    assert resumes(rig, body) == [True]


def test_the_same_bytes_elsewhere_in_a_body_are_no_checkpoint():
    rig, body = Rig("chat"), conversation(10, arguments=CUT)
    resumes(rig, body, body)
    decoy = {"metadata": json.loads(body), **chat(user("other"))}
    assert resumes(rig, json.dumps(decoy).encode(), body[:-1] + b', "messages": []}') == [False, False]


def test_a_broken_or_oversized_tail_is_treated_as_without_a_checkpoint():
    rig, body = Rig("chat", shape=ShapeLimits(16, 25)), conversation(10)
    resumes(rig, body, body)
    assert "not JSON" in rig.both(body[:-2]).findings.unparsed
    for refused in (conversation(13), conversation(10, deep=json.loads("[" * 20 + "]" * 20))):
        with pytest.raises(ProxyError):
            rig.prepare(refused)


def test_reasoning_that_changes_in_the_store_changes_in_the_request():
    rig = Rig("chat", "deepseek")
    keep(rig.both(conversation(1)), calls(call("call_1")), "real thought")
    assert resumes(rig, *[conversation(10)] * 3)[-1]
    assert b"real thought" in rig.both(conversation(10)).body
    rig.store.remove(next(key for key, text in rig.store.items() if text == "real thought"))
    assert b"real thought" not in rig.both(conversation(10)).body


@pytest.mark.parametrize("profile", ["generic", "deepseek", "mistral"])
def test_they_hold_no_long_text_and_about_as_much_memory_as_they_say(profile):
    rig, bodies = Rig("chat", profile), [conversation(300, f"task {n}") for n in range(4)]
    rig.prepare(bodies[0], None)
    tracemalloc.start()
    for body in bodies * 2:
        rig.prepare(body)
    said, held = rig.checkpoints.filed.used, tracemalloc.get_traced_memory()[0]
    kept = [pickle.dumps(each.checkpoint.progress) for _, filed in rig.checkpoints.filed.items() for each in filed]
    assert (len(kept), [each for each in kept if b"private" in each or b"task" in each]) == (4, [])
    rig.checkpoints = kept = None
    held -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 0.7 < said / held < 1.6


def test_they_stay_within_their_bound():
    rig = Rig("chat", "mistral", max_bytes=100_000)
    for number in range(20):
        assert resumes(rig, *[conversation(30, f"task {number}")] * 3)[-1]
    assert 50_000 < rig.checkpoints.filed.used <= 100_000


ODD = b'{ "role" : "user", "content" : "caf\\u00e9 \\/", "n": [1.50, 1e2, 12345678901234567890123] }'


@pytest.mark.parametrize("other", [b"1.0", b"NaN", b'1, "seed": 2'], ids=["plain", "not strict", "a key twice"])
@pytest.mark.parametrize("api", APIS)
def test_an_untouched_message_keeps_its_bytes_in_a_repaired_request(api, other):
    empty = json.dumps(assistant("")).encode()
    template = b'{"seed": %s, "%s": [ %s,\n %s , %s, %s ], "kept": [ 1.50 ] }'
    body = template % (
        other,
        items.KEYS.get(api, "messages").encode(),
        empty,
        ODD,
        json.dumps(assistant()).encode(),
        ODD,
    )
    sent = Rig(api).both(body).body
    assert (sent.count(ODD), sent.count(b'"kept": [ 1.50 ]'), sent.count(b"seed"), empty in sent) == (2, 1, 1, False)
    assert len(json.loads(sent)[items.KEYS.get(api, "messages")]) == 3


def test_a_rewritten_message_keeps_its_long_numbers():
    body = json.dumps(chat(user(), assistant(tool_calls=[], n=10**30 + 1), user())).encode()
    assert json.loads(Rig("chat").both(body).body)["messages"][1] == assistant(n=10**30 + 1)


@pytest.mark.parametrize("is_on", [True, False])
def test_through_the_proxy_with_hits_and_misses_counted(serve, mock, is_on):
    proxy = serve(checkpoints=is_on)
    replies = [proxy.chat(conversation(turns, arguments=CUT), headers={"authorization": "a"}) for turns in (10, 11, 12)]
    sent = mock.last.body
    proxy.chat(conversation(12, arguments=CUT), headers={"authorization": "b"})
    assert (replies[-1].headers["x-chatmend-repairs"], mock.last.body) == ("invalid-arguments=12", sent)
    counts = [proxy.metric("checkpoint_lookups_total", result=each) for each in ("hit", "miss")]
    assert (counts, proxy.metric("checkpoint_bytes") > 0) == ([1, 3] if is_on else [0, 0], is_on)
    assert proxy.metric("new_defects_total") == 12


def test_a_rule_that_declares_nothing_is_right_on_every_request(monkeypatch):
    @rule("", "", [], stage="finish")
    def counting(history: History, _: Options) -> None:
        history.items[0].set("of", len(history.items))
        history.report(history.items[0])

    rig, bodies = Rig("chat"), [conversation(turns) for turns in range(10, 16)]
    monkeypatch.setitem(rig.api.stages, "finish", [*rig.api.stages["finish"], counting])
    rig._plan = lambda *_: {**make_plan(), "counting": Options()}
    assert [json.loads(rig.both(body).body)["messages"][0]["of"] for body in bodies] == list(range(21, 33, 2))


def test_an_agent_that_polls_keeps_its_checkpoint_and_its_repeats_are_still_counted():
    def polling(turns):
        rounds = ([calls(call(f"call_{n}")), result(f"call_{n}", "Not yet. " * 20)] for n in range(turns))
        return json.dumps(chat(user(), *(each for pair in rounds for each in pair))).encode()

    rig = Rig("chat")
    found = [rig.both(polling(turns)).findings for turns in range(6, 30)]
    assert [each.resumed for each in found] == [False] * 2 + [True] * 22
    assert [each.is_repeating for each in found] == [False] * 4 + [True] * 20
