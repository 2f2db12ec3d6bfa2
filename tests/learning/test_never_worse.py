"""Promises P9 and P10, before a mock that has hidden demands, fails in bursts, serves two keys and changes its mind."""

import json
import random
from collections import Counter

import pytest
from hypothesis import settings

from proxy.errors import ProxyError
from proxy.learning import learner, memory, notes, search
from tests.support.fake import Fake
from tests.support.growing import FEATURES, Growing
from tests.support.messages import assistant, chat, user

CONVERSATIONS = max(30, settings.default.max_examples // 2)
DEMANDS = [each for each in FEATURES if each not in ("plain", "png")]
VAGUE = "Provider returned error"
BREAKDOWNS = [(500, "Oops"), (502, "Bad Gateway"), (200, "Oops"), ProxyError("upstream_failed", "gone")]
WHO = {"user": "ann", "safety_identifier": "ann-1", "metadata": {"user_id": "ann-2"}}


class Moody:
    """Its error never says why, and is the same for a demand as for a fault that passes."""

    def __init__(self, conversation, demands, error=VAGUE):
        self.conversation, self.demands, self.error, self.burst, self.passing = conversation, demands, error, 0, VAGUE

    def faults(self, request):
        return self.conversation.refusing(*self.demands)(request)

    def __call__(self, request):
        self.burst -= 1
        verdict = self.passing if self.burst >= 0 else self.faults(request) and self.error
        if isinstance(verdict, Exception):
            raise verdict
        return verdict


@pytest.fixture
def now(monkeypatch):
    seconds = [1e9]
    for module in (learner, memory, notes, search):
        monkeypatch.setattr(module, "monotonic", lambda: seconds[0])
    for place in ("proxy.learning.entry.time", "proxy.learning.memory.time"):
        monkeypatch.setattr(place, lambda: seconds[0])
    return seconds


def is_answered(fake, request):
    return fake.ask(request).status == 200 and "error" not in fake.text


def play(api, seed, now, seen):
    rng, conversation = random.Random(f"{api} {seed}"), Growing(api)
    upstream = Moody(conversation, rng.sample(DEMANDS, rng.choice([0, 1, 1, 2])) if seed % 10 else ["no result"])
    fake, unlearned, flakiness = Fake(upstream, api=api), Fake(lambda _: None, api=api), rng.choice([0, 0.2, 0.4])
    has_answer, was_stuck, last_burst, may_differ = True, False, 0, False
    for turn in range(12):
        if turn == 6 and rng.random() < 0.5:
            upstream.demands = rng.sample(DEMANDS, rng.choice([0, 1]))
        if has_answer:
            conversation.grow(rng.choice([rng.choice(FEATURES), "png", *upstream.demands]))
        conversation.ask(conversation.mark("the user's text"))
        now[0] += rng.choice([5, 5, 5, 200])
        upstream.burst = burst = rng.choice([1, 1, 1, 2, 3, 6, 20]) if rng.random() < flakiness else 0
        upstream.passing = rng.choice([VAGUE, VAGUE, rng.choice(BREAKDOWNS)])
        request, where = {**conversation.request(), **WHO}, f"seed {seed}, turn {turn}"
        unlearned.ask(request)
        was_stuck |= not has_answer
        has_answer, missing = is_answered(fake, request), [conversation.missing_from(each) for each in fake.sent]
        assert fake.open_replies == 0, where
        # Bursts in two requests in a row look just like a demand.
        may_differ |= bool(upstream.faults(unlearned.sent[0]) or (burst and last_burst))

        # P10: nothing goes before the agent is stuck, and its user's text and name never do.
        # A guess that lost nothing when it was made may join parts later, and that drops their cache markers.
        assert was_stuck or set().union(*missing) <= ({"marker"} if may_differ else set()), where
        assert all(WHO.items() <= each.items() for each in fake.sent), where
        assert not any("the user's text" in each for each in missing), where
        seen["removed"] += has_answer and bool(missing[-1])

        # P9: what would have worked directly gets an answer, and a fault that passes leaves no trace.
        if not (upstream.faults(request) or burst):
            seen["would have worked only as it came"] += bool(upstream.faults(unlearned.sent[0]))
            assert has_answer, where
        if not (may_differ or burst):
            seen["after a burst"] += last_burst > 1
            assert fake.sent == unlearned.sent, where
        last_burst = burst

    # Once the upstream is calm, only what it objects to stays out. Another key has lost nothing.
    upstream.burst = 0
    for _ in range(12):
        now[0] += 3600
        has_answer = is_answered(fake, request)
    assert has_answer and conversation.missing_from(fake.sent[-1]) <= {*upstream.demands}, f"seed {seed}"
    fake.caller = b"another"
    fake.ask(request)
    assert fake.sent[0] == unlearned.sent[0], f"seed {seed}"


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_the_client_gets_its_answer_a_passing_fault_leaves_no_trace_and_nothing_is_lost_on_a_hunch(api, now):
    seen = Counter()
    for seed in range(CONVERSATIONS):
        play(api, seed, now, seen)
    assert min(seen[each] for each in ("would have worked only as it came", "after a burst", "removed")) > 0


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("demand", [each for each in DEMANDS if each != "bad png"])
def test_only_the_culprit_stays_out_even_if_nothing_is_known_of_the_conversation(api, demand):
    conversation = Growing(api)
    for feature in ("png", "marker", demand, "pattern", "png", "plain"):
        conversation.grow(feature)
    fake = Fake(Moody(conversation, [demand]), api=api)
    fake.settle(conversation.request())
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

    fake.settle(conversation.request())
    assert [statuses(later) for later in (599, 2, 599, 2)] == [(200,), (400, 200), (200,), (400, 200)]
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


@pytest.mark.parametrize("failure", BREAKDOWNS, ids=str)
def test_when_a_guess_breaks_the_request_twice_the_agents_next_retry_goes_without_it(failure):
    (conversation := Growing("chat")).grow("odd name")
    upstream = Moody(conversation, ["odd name"])
    (fake := Fake(upstream)).settle(request := conversation.request())
    upstream.faults, upstream.error = (lambda sent: sent != request), failure
    assert [is_answered(fake, request) for _ in range(5)] == [False, False, True, True, True]


def test_what_went_only_because_there_were_two_causes_comes_back():
    conversation = Growing("chat")
    for feature in ("png", "token", "key", "plain"):
        conversation.grow(feature)
    fake = Fake(Moody(conversation, ["token", "key"]))
    fake.settle(conversation.request())
    assert conversation.missing_from(fake.sent[0]) == {"token", "key"}


@pytest.mark.parametrize("failure", BREAKDOWNS, ids=str)
def test_a_check_that_breaks_the_request_is_not_made_again_for_an_hour(now, failure):
    (conversation := Growing("chat")).grow("gif")
    upstream = Moody(conversation, ["gif"])
    (fake := Fake(upstream)).settle(conversation.request())
    upstream.error, answers = failure, []
    for later in (601, 0, 3599, 2, 0):
        now[0] += later
        answers.append(is_answered(fake, conversation.request()))
    assert answers == [False, True, True, False, True]


@pytest.mark.parametrize("times", [1, 2, 3])
def test_an_error_inside_a_200_that_passes_takes_no_image_for_long(times):
    (conversation := Growing("chat")).grow("png")
    (fake := Fake(upstream := Moody(conversation, []))).ask(conversation.request())
    upstream.burst, upstream.passing, missing = times, (200, "Could not process image"), []
    for _ in range(times + 3):
        fake.ask(conversation.request())
        missing += [bool(conversation.missing_from(each)) for each in fake.sent]
    assert missing == [False, False, times > 1, False, False, False][: times + 3]


def test_an_image_that_went_after_errors_inside_a_200_comes_back_once_they_end(now):
    (conversation := Growing("chat")).grow("png")
    fake = Fake(upstream := Moody(conversation, ["png"], (200, "Could not process image")))
    assert [is_answered(fake, conversation.request()) for _ in range(6)] == [False, False, True, False, True, True]
    upstream.demands, now[0] = [], now[0] + 601
    assert [(is_answered(fake, conversation.request()), fake.sent) for _ in range(2)] == [
        (True, [conversation.request()])
    ] * 2


@pytest.mark.parametrize("error", ["Could not process image", (413, "No.")])
def test_a_known_error_that_passes_takes_nothing_that_was_accepted(error):
    (conversation := Growing("chat")).grow("png")
    (fake := Fake(lambda _: None)).ask(conversation.request())
    conversation.grow("plain")
    fake.judge = lambda _: len(fake.sent) == 1 and error
    assert (fake.ask(conversation.request()).status, fake.sent) == (200, [conversation.request()] * 2)


def test_known_cures_follow_one_another_even_in_a_backoff():
    fake, request = Fake(lambda _: "No."), chat(user(a=1, b=1, c=1, d=1))
    fake.insist(request)
    fake.judge = lambda body: next(
        (f"property '{key}' is unsupported" for key in "abcd" if key in body["messages"][0]), None
    )
    assert fake.ask(request).statuses == (400, 400, 400, 400, 200)


def test_a_chat_that_only_starts_like_a_refused_one_is_not_stuck():
    fake = Fake(lambda _: "No.")
    for task in ("Task A", "Another task", "Yet another task"):
        fake.ask(chat(user(f"Context\n\n{task}", stamp=1)))
        assert all("stamp" in each["messages"][0] for each in fake.sent)


def test_a_conversation_that_comes_back_shorter_is_not_stuck():
    fake, conversation = Fake(lambda _: "No."), Growing("chat")
    conversation.grow("png")
    for words in ("A long question", "A short one", "Less"):
        fake.ask({**conversation.request(), "messages": [*conversation.entries, user(words)]})
        assert [conversation.missing_from(each) for each in fake.sent] == [set()] * len(fake.sent)


OTHER_ERRORS = [(404, "Nope"), (403, "Nope"), (400, "tool_use_failed"), (500, "Service temporarily unavailable")]


@pytest.mark.parametrize("error", OTHER_ERRORS)
def test_a_check_that_draws_any_error_gives_way_to_the_cure(now, error):
    (conversation := Growing("chat")).grow("gif")
    (fake := Fake(upstream := Moody(conversation, ["gif"]))).settle(request := conversation.request())
    upstream.error, now[0] = error, now[0] + 601
    assert [is_answered(fake, request) for _ in range(3)][1:] == [True, True]


@pytest.mark.parametrize("error", OTHER_ERRORS)
@pytest.mark.parametrize("is_repair_refused", [True, False])
def test_whichever_of_the_repaired_and_the_own_bytes_works_is_reached_after_any_error(error, is_repair_refused):
    (conversation := Growing("chat")).grow("no result")
    upstream, request = Moody(conversation, [], error), conversation.request()
    upstream.faults, upstream.burst, upstream.passing = (
        lambda sent: (sent != request) == is_repair_refused,
        2,
        (502, ""),
    )
    fake = Fake(upstream)
    assert any(is_answered(fake, request) for _ in range(6))


@pytest.mark.parametrize("error", [VAGUE, (500, "Oops"), *OTHER_ERRORS])
def test_a_guess_that_the_upstream_objects_to_does_not_hold_up_the_one_that_works(error):
    (conversation := Growing("chat")).grow("gif")
    fake = Fake(
        lambda sent: (
            error
            if "call_" not in json.dumps(sent).replace("tool_call_id", "")
            else conversation.refusing("gif")(sent) and VAGUE
        )
    )
    assert any(is_answered(fake, conversation.request()) for _ in range(12))


@pytest.mark.parametrize(("turns", "who"), [(1, "bob"), (2, "ann")])
def test_a_strangers_error_does_not_make_a_conversation_stuck(turns, who):
    conversation, fake = Growing("chat"), Fake(lambda _: VAGUE)
    fake.ask({**conversation.request(), "user": "ann"})
    for _ in range(turns):
        conversation.grow("png")
    fake.ask({**conversation.request(), "user": who})
    assert not any(map(conversation.missing_from, fake.sent))


def test_a_known_cure_does_not_carry_a_guess_to_other_conversations():
    fake = Fake(lambda sent: "reasoning_content" in json.dumps(sent) and VAGUE)
    history = [user("One"), assistant(reasoning_content="hm"), user()]
    fake.settle(chat(*history))
    fake.judge = lambda sent: "bar" in json.dumps(sent) and "property 'messages.3.assistant.bar' is unsupported"
    fake.ask(chat(*history, assistant(bar=1), user()))
    fake.ask(other := chat(user("Two"), *history[1:]))
    assert fake.sent == [other]


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_no_first_guess_drops_a_key_of_a_text_part(api):
    (conversation := Growing(api)).ask("Look", conversation.text("cited", citations=[conversation.mark("key")]))
    (fake := Fake(lambda _: VAGUE, api=api)).ask(conversation.request())
    assert not any(map(conversation.missing_from, fake.sent))
