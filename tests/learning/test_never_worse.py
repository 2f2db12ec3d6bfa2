"""Promise P9 on growing conversations, before a mock that has hidden demands, fails in bursts and changes its mind."""

import json
import random
from collections import Counter

import pytest
from hypothesis import settings

from proxy.errors import ProxyError
from proxy.learning import memory, search
from tests.support.fake import Fake
from tests.support.growing import FEATURES, Growing
from tests.support.messages import chat, user

CONVERSATIONS = max(30, settings.default.max_examples // 2)
DEMANDS = [each for each in FEATURES if each not in ("plain", "png")]


class Moody:
    """Its error never says why, and is the same for a demand as for a fault that passes."""

    def __init__(self, conversation, demands):
        self.conversation, self.demands, self.burst = conversation, demands, 0

    def faults(self, request):
        return self.conversation.refusing(*self.demands)(request)

    def __call__(self, request):
        self.burst -= 1
        return "Provider returned error" if self.burst >= 0 or self.faults(request) else None


@pytest.fixture
def now(monkeypatch):
    seconds = [1e9]
    for module, clock in ((memory, "monotonic"), (memory, "time"), (search, "monotonic")):
        monkeypatch.setattr(module, clock, lambda: seconds[0])
    monkeypatch.setattr("proxy.learning.entry.time", lambda: seconds[0])
    return seconds


def play(api, seed, now, seen):
    rng, conversation = random.Random(f"{api} {seed}"), Growing(api)
    upstream = Moody(conversation, rng.sample(DEMANDS, rng.choice([0, 1, 1, 2])))
    fake, unlearned, flakiness = Fake(upstream, api=api), Fake(lambda _: None, api=api), rng.choice([0, 0.2, 0.4])
    objected, last_burst, failed_at, is_fair = set(), 0, None, True
    for turn in range(10):
        if turn == 5 and rng.random() < 0.5:
            upstream.demands = rng.sample(DEMANDS, rng.choice([0, 1]))
        conversation.grow(rng.choice([rng.choice(FEATURES), "png", *upstream.demands]))
        now[0] += rng.choice([5, 5, 5, 200])
        upstream.burst = burst = rng.choice([1, 1, 1, 2, 3, 6, 20]) if rng.random() < flakiness else 0
        request, where = conversation.request(), f"seed {seed}, turn {turn}"
        unlearned.ask(request)
        faults, outcome = upstream.faults(unlearned.sent[0]), fake.ask(request)
        statuses, is_resting = outcome.statuses, failed_at is not None and now[0] - failed_at < 300

        assert len(statuses) <= (3 if is_resting else 12) and 200 not in statuses[:-1], where
        assert fake.open_replies == 0, where
        if not (upstream.faults(request) or burst):
            seen["would have worked", outcome.status == 200, len(statuses) > 1] += 1
            assert outcome.status == 200, where
        if burst == 1 and not (faults or objected or is_resting) and is_fair:
            seen["passed"] += 1
            assert fake.sent == unlearned.sent * 2, where
        if not (objected or faults) and is_fair:
            seen["after a burst"] += last_burst > 1
            assert fake.sent[0] == unlearned.sent[0], where

        # Two bursts in a row look just like a demand, and two new causes at once cannot be told apart.
        is_fair &= not (burst > 1 and (last_burst > 1 or objected or faults)) and len({*faults} - objected) < 2
        is_fair &= outcome.status == 200 or not faults
        objected |= {*faults}
        is_alone = "bad png" not in faults or turn != 5  # an old one, which looks like the others
        is_fair &= is_alone
        if outcome.status == 200 and is_fair and burst < 2:
            seen["removed"] += bool(missing := conversation.missing_from(fake.sent[-1]))
            assert missing <= objected, where
        failed_at = None if outcome.status == 200 else failed_at if is_resting else now[0]
        last_burst = burst


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_the_client_gets_its_answer_a_passing_fault_leaves_no_trace_and_only_the_offender_goes(api, now):
    seen = Counter()
    for seed in range(CONVERSATIONS):
        play(api, seed, now, seen)
    assert min(seen[each] for each in (("would have worked", True, True), "passed", "after a burst", "removed")) > 0


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("demand", [each for each in DEMANDS if each != "bad png"])
def test_a_culprit_that_is_alone_of_its_kind_goes_alone_even_if_nothing_is_known_of_the_conversation(api, demand):
    conversation = Growing(api)
    for feature in ("png", "marker", demand, "pattern", "png", "plain"):
        conversation.grow(feature)
    fake = Fake(Moody(conversation, [demand]), api=api)
    assert fake.ask(conversation.request()).status == 200
    assert conversation.missing_from(fake.sent[-1]) <= {demand}


def test_the_mock_objects_to_each_demand_and_to_nothing_else():
    for api, feature in ((api, each) for api in ("chat", "responses", "messages") for each in DEMANDS):
        (conversation := Growing(api)).grow(feature)
        (fake := Fake(lambda _: None, api=api)).ask(conversation.request())
        expected = [] if (api, feature) == ("responses", "marker") else [feature]
        assert conversation.refusing(*DEMANDS)(fake.sent[0]) == expected, json.dumps(fake.sent[0])


@pytest.mark.parametrize("error", ["Provider returned error", "Could not process image"])
def test_a_guess_or_a_loss_has_to_show_every_ten_minutes_that_it_is_needed(now, error):
    (conversation := Growing("chat")).grow("gif")
    demands = ["gif"]
    fake = Fake(lambda request: conversation.refusing(*demands)(request) and error)

    def statuses(later):
        now[0] += later
        return fake.ask(conversation.request()).statuses

    assert [statuses(later) for later in (0, 0, 599, 2, 599, 2)][2:] == [(200,), (400, 200), (200,), (400, 200)]
    assert fake.ask(conversation.request()).refusal is None
    demands.clear()
    assert [statuses(later) for later in (601, 0)] == [(200,), (200,)]
    assert fake.sent == [conversation.request()]


def test_a_known_cure_that_loses_nothing_is_not_checked_again(now):
    (conversation := Growing("chat")).grow("late system")
    fake = Fake(
        lambda request: conversation.refusing("late system")(request) and "System message must be at the beginning"
    )
    fake.ask(conversation.request())
    now[0] += 6000
    assert fake.ask(conversation.request()).statuses == (200,)


@pytest.mark.parametrize("failure", [(500, "Oops"), (200, "Oops")])
def test_after_a_failure_that_cannot_be_searched_the_agents_retry_goes_without_the_guess(failure):
    (conversation := Growing("chat")).grow("odd name")
    fake = Fake(Moody(conversation, ["odd name"]))
    for _ in range(2):
        fake.ask(conversation.request())
    fake.judge = lambda request: request != conversation.request() and failure
    assert [(fake.ask(conversation.request()), "Oops" in fake.text)[1] for _ in range(3)] == [True, False, False]


def test_what_went_only_because_there_were_two_causes_comes_back():
    conversation = Growing("chat")
    for feature in ("png", "token", "key", "plain"):
        conversation.grow(feature)
    fake = Fake(Moody(conversation, ["token", "key"]))
    assert {fake.ask(conversation.request()).status for _ in range(6)} == {200}
    assert conversation.missing_from(fake.sent[0]) == {"token", "key"}


@pytest.mark.parametrize("failure", [(500, "Oops"), ProxyError("upstream_failed", "gone")])
def test_a_check_that_fails_is_not_made_again_at_once(now, failure):
    (conversation := Growing("chat")).grow("gif")

    def judge(request):
        if (is_bad := conversation.refusing("gif")(request)) and isinstance(failure, Exception):
            raise failure
        return is_bad and failure

    fake = Fake(Moody(conversation, ["gif"]))
    for _ in range(2):
        fake.ask(conversation.request())
    now[0], fake.judge = now[0] + 601, judge
    assert [fake.ask(conversation.request()).status == 200 for _ in range(3)] == [False, True, True]


@pytest.mark.parametrize("error", ["Could not process image", (413, "No.")])
def test_a_known_error_that_passes_takes_nothing_that_was_accepted(error):
    (conversation := Growing("chat")).grow("png")
    (fake := Fake(lambda _: None)).ask(conversation.request())
    conversation.grow("plain")
    fake.judge = lambda _: len(fake.sent) == 1 and error
    assert (fake.ask(conversation.request()).status, fake.sent) == (200, [conversation.request()] * 2)


def test_after_a_failure_known_cures_add_up_from_turn_to_turn():
    fake, request = Fake(lambda _: "No."), chat(user(a=1, b=1, c=1, d=1))
    fake.ask(request)
    fake.judge = lambda body: next(
        (f"property '{key}' is unsupported" for key in "abcd" if key in body["messages"][0]), None
    )
    assert [fake.ask(request).statuses for _ in range(2)] == [(400, 400, 400), (400, 400, 200)]


def test_a_failure_does_not_limit_a_chat_that_only_starts_alike():
    fake, other = Fake(lambda _: "No."), Growing("chat", "Context\n\nTask B")
    fake.ask(Growing("chat", "Context\n\nTask A").request())
    other.grow("gif")
    fake.judge = Moody(other, ["gif"])
    assert fake.ask(other.request()).status == 200


def test_guesses_are_sent_even_if_there_is_no_time_to_sort_them(monkeypatch):
    monkeypatch.setattr(search, "_PLANNING_SECONDS", -1)
    (conversation := Growing("responses")).grow("odd name")
    conversation.entries.insert(0, {"type": "image"})
    assert Fake(Moody(conversation, ["odd name"]), api="responses").ask(conversation.request()).status == 200
