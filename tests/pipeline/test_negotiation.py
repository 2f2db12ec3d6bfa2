"""Negotiation and learning, without a socket."""

import asyncio

import pytest

from proxy.errors import ProxyError
from tests.support.fake import Fake
from tests.support.messages import call, calls, chat, looping, result, roles, system, user

LONG_ID = chat(user(), calls(call("call_abc.123")), result("call_abc.123"), user())
NINE = "Tool call id was call_abc.123 but must be a-z, A-Z, 0-9, with a length of 9."


def wants_nine(request):
    return NINE if any(len(m["tool_call_id"]) != 9 for m in request["messages"] if m["role"] == "tool") else None


def coy_template(request):
    """Takes one call a turn and a system message only at the start, and never says why."""
    several = any(len(message.get("tool_calls", ())) > 1 for message in request["messages"])
    return (500, "No.") if several or "s" in roles(request)[1:] else None


def test_an_accepted_request_is_sent_once():
    outcome = Fake(lambda _: None).ask(LONG_ID)
    assert (outcome.kind, outcome.statuses, outcome.refusal) == ("clean", (200,), None)
    with pytest.raises(AttributeError, match="immutable"):
        outcome.statuses = ()


def test_a_known_refusal_is_cured_and_not_drawn_again():
    fake = Fake(wants_nine)
    first, second = fake.ask(LONG_ID), fake.ask(LONG_ID)
    assert (first.statuses, first.refusal.result) == ((400, 200), "cured")
    assert (second.statuses, second.cures) == ((200,), {})
    assert first.cures == second.learned == {"call-id-format": {"format": "nine"}}
    assert fake.open_replies == 0


def test_a_cure_that_does_not_help_is_forgotten():
    fake = Fake(lambda _: NINE)
    assert [fake.ask(LONG_ID).refusal.result for _ in range(2)] == ["uncured"] * 2
    assert (fake.sent[0], fake.memory.everything(), fake.open_replies) == (LONG_ID, {}, 0)
    assert NINE in fake.text


def test_probes_find_all_that_a_template_needs():
    fake = Fake(coy_template, "llama-server")
    outcome = fake.ask(chat(user(), system(), user(), chat_template_kwargs={"a": 1}))
    assert (outcome.statuses, outcome.learned) == ((200,), {"parallel-calls": True, "late-system": True})
    assert {str(probe["chat_template_kwargs"]) for probe in fake.probes} == {"{'a': 1}"}
    fake.probes.clear()
    parallel = fake.ask(chat(user(), calls(call("a"), call("b")), result("a"), result("b")))
    assert (parallel.statuses, roles(fake.sent[0]), fake.probes) == ((200,), "uatat", [])


def test_probes_replace_what_another_template_needed():
    fake = Fake(wants_nine, "llama-server")
    fake.ask(LONG_ID)
    fake.judge = coy_template
    fake.ask(chat(user(), system(), user()))
    assert fake.memory.everything() == {"m": {"parallel-calls": True, "late-system": True}}


def test_a_500_is_no_refusal_elsewhere():
    fake = Fake(coy_template)
    outcome = fake.ask(chat(user(), system(), user()))
    assert (outcome.statuses, outcome.refusal, fake.probes) == ((500,), None, [])


@pytest.mark.parametrize("ending", [asyncio.CancelledError(), ProxyError("upstream_failed", "gone")])
def test_a_hang_up_or_a_failure_reports_the_tries_so_far(ending):
    def judge(request):
        if not (refusal := wants_nine(request)):
            raise ending
        return refusal

    fake = Fake(judge)
    outcome = fake.ask(LONG_ID)
    assert (outcome.statuses, outcome.refusal.result) == ((400,), "uncured")
    assert (outcome.findings.counts(), fake.open_replies) == ({"call-id-format": 1}, 0)


def test_a_runaway_loop_is_reported_and_never_sent():
    fake = Fake(lambda _: None)
    outcome = fake.ask(looping(25))
    assert (outcome.error.code, outcome.findings.trailing_empties, fake.sent) == ("runaway_loop", 25, [])
