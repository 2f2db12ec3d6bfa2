"""What one request teaches reaches only the requests that it is true of, and is not lost on the way."""

import asyncio
import json

import pytest

from proxy.apis import APIS
from tests.support.fake import Fake
from tests.support.messages import assistant, call, calls, chat, result, roles, say, system, user

NINE = "Tool call id was call_abc.123 but must be a-z, A-Z, 0-9, with a length of 9."
LONG_ID = [calls(call("call_abc.123")), result("call_abc.123")]


def wants_nine(request):
    return NINE if "call_abc" in json.dumps(request) else None


@pytest.mark.parametrize(
    ("refused", "taken"),
    [
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"chat_template_kwargs": {"enable_thinking": False}}),
        ({"reasoning_effort": "high"}, {}),
        ({}, {"thinking": {"type": "disabled"}}),
        ({}, {"tools": None}),
        ({"tool_choice": "required"}, {"tool_choice": "none"}),
    ],
)
def test_a_refused_prefill_stays_with_its_options(refused, taken):
    thinking, plain = (chat(user(), assistant("It says"), **options) for options in (refused, taken))
    fake = Fake(lambda request: request == thinking and "Assistant response prefill is incompatible with it")
    assert fake.ask(thinking).statuses == (400, 200)
    assert (fake.ask(plain).statuses, fake.sent) == ((200,), [plain])
    fake.ask({**thinking, "messages": [user("another"), assistant("Well")], "temperature": 0.5})
    assert [roles(request) for request in fake.sent] == ["uau"]


def test_a_fact_about_the_model_is_shared():
    fake = Fake(wants_nine)
    fake.ask(chat(user("a"), *LONG_ID))
    fake.caller = b"another"
    assert fake.ask(chat(user("b"), *LONG_ID, reasoning_effort="low")).statuses == (200,)


def test_a_cure_for_content_stays_with_its_conversation():
    fake = Fake(lambda request: "c9" in json.dumps(request) and '""' in json.dumps(request) and EMPTY_ERROR)
    own = chat(user("a"), calls(call("c9")), result("c9", ""))
    assert [fake.ask(own).statuses for _ in range(2)] == [(400, 200), (200,)]
    for opening, caller in (("b", b"me"), ("a", b"another")):
        fake.caller = caller
        assert fake.ask(chat(user(opening), calls(), result(content=""))).kind == "clean"


EMPTY_ERROR = "content cannot be empty if is_error is true"


@pytest.mark.parametrize("quote", [str, json.dumps, repr])
def test_an_error_that_quotes_the_request_teaches_only_in_its_own_words(quote):
    manual = "\n".join(
        cure.error for rule in APIS["chat"].rules.values() for cure in rule.cures if "length of 9" not in cure.error
    )
    fake = Fake(lambda request: wants_nine(request) and f"{NINE} In: {quote(manual)}")
    outcome = fake.ask(
        chat(system(), say("developer", "a"), user(), LONG_ID[0], result("call_abc.123", manual), user())
    )
    assert outcome.learned == fake.memory.everything()["m"] == {"call-id-format": {"format": "nine"}}


def test_only_switches_that_changed_the_accepted_body_are_remembered():
    error = "conversation roles must alternate; property 'messages.0.user.a' is unsupported"
    error += "; property 'messages.0.user.b' is unsupported"
    fake = Fake(lambda request: "uu" in roles(request) and error)
    fake.ask(chat(user(a=1), user()))
    assert fake.memory.everything()["m"] == {
        "role-alternation": {"filler": "OK."},
        "unsupported-field": {"remove": ["user.a"]},
    }


@pytest.mark.parametrize(("status", "result_is", "then"), [(429, "cured", 1), (503, "cured", 1), (500, "uncured", 2)])
def test_a_cure_that_meets_a_busy_upstream_is_kept(status, result_is, then):
    fake = Fake(lambda request: wants_nine(request) or (status, "Not now"))
    outcome = fake.ask(chat(user(), *LONG_ID))
    assert (outcome.statuses, outcome.refusal.result) == ((400, status), result_is)
    assert len(fake.ask(chat(user(), *LONG_ID)).statuses) == then


def test_cures_that_are_learned_at_once_are_all_kept():
    def judge(request):
        extra = next((key for key in "ab" if key in request["messages"][0]), None)
        return wants_nine(request) or (extra and f"property '{extra}' is unsupported")

    async def together():
        await asyncio.gather(*map(fake.asking, [chat(user(), *LONG_ID), chat(user(a=1)), chat(user(b=1))]))

    fake = Fake(judge)
    asyncio.run(together())
    assert fake.ask(chat(user(a=1, b=1), *LONG_ID)).statuses == (200,)


@pytest.mark.parametrize(
    ("names", "refusals"),
    [(["gpt-5-2026-01-01", "azure/GPT-5"], 1), (["left", "right"], 2), (["left", "middle", "right"], 3)],
)
def test_served_names_that_take_turns_do_not_erase_cures(names, refusals):
    fake, statuses = Fake(wants_nine), []
    for fake.served in names * 10:
        statuses += fake.ask(chat(user(), *LONG_ID, model="gpt-5")).statuses
    assert statuses.count(400) <= refusals


def test_a_model_that_comes_back_gets_its_cures_back():
    fake = Fake(wants_nine, served="left")
    for fake.served, history in (("left", LONG_ID), ("right", []), ("left", [])):
        fake.ask(chat(user(), *history, model="gpt-5"))
    assert fake.ask(chat(user(), *LONG_ID, model="gpt-5")).statuses == (200,)


@pytest.mark.parametrize("status", [400, 500])
def test_an_error_that_the_user_has_pasted_is_still_cured_for_that_conversation(status):
    error = "System message must be at the beginning."
    fake = Fake(lambda request: "s" in roles(request) and (status, error), guess=False)
    request = chat(user(), assistant(), system(), user(f"I got: {error}"))
    assert [fake.ask(request).statuses for _ in range(2)] == [(status, 200), (200,)]
    assert fake.memory.everything() == {}


def test_a_key_that_was_refused_somewhere_is_not_taken_from_other_conversations():
    error = "Extra inputs are not permitted, field: 'cache_control'"
    fake = Fake(lambda request: "cache_control" in request["messages"][-1] and roles(request)[-1] == "t" and error)
    assert fake.ask(chat(user("a"), calls(), result(cache_control={}))).statuses == (400, 200)
    assert fake.ask(chat(user("b", cache_control={}))).kind == "clean"


def test_a_learned_user_turn_stays_before_its_signed_reply_when_the_options_change():
    error = "Assistant response prefill is incompatible with it"
    fake = Fake(lambda request: roles(request)[-1] == "a" and request["reasoning_effort"] == "high" and error)
    for opening in ("the one that is refused", "one that shares its cure"):
        history = [user(opening), assistant("It says")]
        fake.ask(chat(*history, reasoning_effort="high"))
        history += [assistant(reasoning_opaque="signed"), user(), assistant("Again")]
        fake.ask(chat(*history, reasoning_effort="low"))
        assert roles(fake.sent[0]) == "uauaua"
