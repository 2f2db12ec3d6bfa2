"""A run that starts from a checkpoint must give just what a whole one gives."""

import dataclasses
import functools
import json
import os
import random
from collections import Counter

import pytest

from proxy.pipeline.apis import APIS
from proxy.pipeline.checkpoints import Checkpoints, Shelf
from proxy.pipeline.policy import LoopLimits, Policy, ShapeLimits
from proxy.pipeline.prepare import Body, prepare
from proxy.repair import codec, repair
from proxy.repair.order import RULES
from proxy.repair.plan import make_plan
from proxy.repair.profiles import PROFILES, profile_layers
from proxy.replies.reasoning_store import ReasoningStore, Recall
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
        return make_plan(*profile_layers(self.profile, model, api=self.api.dialect.name), json.loads(rules))

    def prepare(self, body, caller="me"):
        policy = Policy(
            [],
            lambda _: {},
            lambda model, _: self._plan(model, json.dumps(self.rules)),
            **{"shape": ShapeLimits(), "loops": LoopLimits(), **self.policy},
            recall=functools.partial(Recall, self.store, b"me"),
            shelf=Shelf(self.checkpoints, caller) if caller else None,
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
    findings, trail = prepared.findings, prepared.recall and prepared.recall.trail
    tally = (findings.tally.counts, findings.tally.harmless, findings.tally.corrupt)
    rest = dataclasses.replace(prepared, findings=None, recall=None, seconds=0)
    return rest, dataclasses.replace(findings, resumed=None, tally=None), tally, trail and (trail.chain, trail.prompt)


def some_rules(rng):
    on = rng.sample(sorted(RULES), rng.choice([0, 0, 3, 20]))
    off = rng.sample(sorted(RULES), rng.choice([0, 0, 0, 3]))
    return {**{name: rng.choice(SETTINGS.get(name, [True])) for name in on}, **dict.fromkeys(off, False)}


def play(api, profile, seed, seen):
    rng = random.Random(f"{api} {profile} {seed}")
    session, loops = Session(api, rng), LoopLimits(3, rng.choice([0, 2]), 25, "Go on.")
    rig = Rig(
        api, profile, loops=loops, unique_ids=rng.random() < 0.5, flags_images=True, repairing=rng.random() < 0.95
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
                prepared.recall.keep(reply, f"thought {step}")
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
    print(api, seen)
    assert seen[True] > seen.total() / 2
