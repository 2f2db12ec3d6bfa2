"""Learning from refusals in Responses and Messages, with a function as the upstream."""

import json
import random

import pytest
from hypothesis import settings

from proxy.apis import APIS
from proxy.learning.reading import read
from proxy.rules import SHARED
from tests.support import messages_judge, responses_judge
from tests.support.fake import Fake
from tests.support.item_writers import WRITERS
from tests.support.items import (
    TOOL,
    encrypted,
    function_call,
    image_block,
    input_image,
    messages,
    outline,
    output,
    plain_reasoning,
    responses,
    said,
    server_call,
    server_result,
    thinking,
    tool_result,
    tool_use,
    turn,
)
from tests.support.messages import assistant, system, text, user

ASK, CALL = said("user"), turn("assistant", tool_use())
SEEDS = range(settings.default.max_examples // 2)
JUDGES = {"responses": responses_judge, "messages": messages_judge}


def judged(api, *traits, says=None, **options):
    def judge(request):
        return next((says or each for each in JUDGES[api].complaints(request, traits)), None)

    return Fake(judge, api=api, **options)


def refusing(api, words, error, status=400, **options):
    return Fake(lambda request: (status, error) if words in json.dumps(request) else None, api=api, **options)


def own_cures(api, rule):
    return api.cures.get(rule, ()) if rule in SHARED else api.rules[rule].cures


@pytest.mark.parametrize(
    ("api", "rule", "cure"),
    [
        (name, rule, cure)
        for name in ("responses", "messages")
        for rule in APIS[name].rules
        for cure in own_cures(APIS[name], rule)
    ],
    ids=lambda each: getattr(each, "error", each)[:40],
)
def test_each_reported_error_is_recognised_whatever_options_the_request_has(api, rule, cure):
    error = cure.error.replace("[N]", "[3]").replace(".N.", ".3.").replace(" N ", " 4 ")
    error = error.replace("id 'KEY'", "id 'rs_1'").replace(
        "KEY", "input[3].status" if api == "responses" else "messages.3.content.0.text.extra"
    )
    options = ["model", "store", "thinking", "reasoning", "tools", "max_tokens", "include", "metadata", "text"]
    assert (
        rule in read(400, json.dumps({"error": {"message": error}}), b"{}", options, APIS[api], ["mend_replies"]).cures
    )


def test_ciphertext_of_another_account_goes_at_once_and_stays_out_while_newer_passes():
    def exchange(number, account):
        return [encrypted(number, account), said("assistant", id=f"msg_{number}_0"), ASK]

    fake, history = judged("responses", "stored"), [ASK, *(item for n in range(8) for item in exchange(n, "theirs"))]
    assert (fake.ask(responses(*history)).statuses, "id" in json.dumps(fake.sent[-1])) == ((400, 200), False)
    assert fake.ask(responses(*history, *exchange(9, "ours"))).statuses == (200,)
    assert fake.sent[-1]["input"][-3:] == exchange(9, "ours")


def test_after_an_edit_all_bound_thinking_goes_once_and_later_thinking_is_signed_over_what_was_sent():
    fake, request = judged("messages", "claude", "bound"), messages(user("a"))
    statuses = []
    for step in range(6):
        request["system"] = "edited" if step >= 3 else "first"
        statuses.append(fake.ask(request).statuses)
        request["messages"] += [turn("assistant", thinking("", messages_judge.sign(fake.sent[-1])), "b"), user("c")]
    assert statuses == [(200,), (200,), (200,), (400, 400, 200), (200,), (200,)]
    assert outline(fake.sent[-1]) == "u:t a:t u:t a:t u:t a:t u:t a:kt u:t a:kt u:t"


def test_an_id_that_the_error_names_goes_before_the_others():
    fake = refusing(
        "responses", "rs_2", "Item 'rs_2' of type 'reasoning' was provided without its required following item."
    )
    kept = [encrypted(1), said("assistant", id="msg_1"), ASK]
    assert fake.ask(responses(ASK, *kept, encrypted(2), encrypted(3), said("assistant", id="msg_3"), ASK)).status == 200
    assert fake.sent[-1]["input"] == [ASK, *kept, said("assistant"), ASK]


def test_an_agent_that_always_drops_reasoning_is_refused_once():
    fake, history, statuses = judged("responses", "stored"), [ASK], []
    for number in range(3):
        history += [function_call(f"c{number}", id=f"fc_{number}_0"), output(f"c{number}")]
        statuses.append(fake.ask(responses(*history)).statuses)
    assert statuses == [(400, 200), (200,), (200,)]


SCOPED = {"type": "ephemeral", "scope": "global"}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}}
# The request, what the provider objects to, its error, and the outline that it then accepts.
CURED = {
    "a reply's key": (responses(ASK, plain_reasoning(status="completed"), said("assistant"), ASK), "status", "Unknown parameter: 'input[1].status'.", "u k a u"),
    "a key that another kind needs": (responses(said("user", name="me"), function_call(), output()), '"me"', "Unknown parameter: 'input[0].name'.", "u c o"),
    "a key that another block needs": (messages(user(), CALL, turn("user", tool_result(content=[text("a", id="lc_1")]))), "lc_1", "messages.2.content.0.tool_result.content.0.text.id: Extra inputs are not permitted", "u:t a:c u:r"),
    "an id that is not stored": (responses(ASK, said("assistant", id="msg_1"), ASK, store=True), "msg_1", "Item with id 'msg_1' not found.", "u a u"),
    "a null key": (responses(ASK, {**encrypted(), "content": None}, said("assistant"), ASK), "null", "untagged enum ModelInput", "u k a u"),
    "a broken image": (responses(said("user", [{"type": "input_image", "image_url": "x"}, input_image()]), said("assistant"), ASK), '"x"', "Invalid 'input[0].content[0].image_url'. Expected a base64-encoded data URL with an image MIME type", "u a u"),
    "an image in an output": (responses(ASK, function_call(), output(content=[input_image()])), '"output": [{"type": "input_image"', "Output of tool call should be 'Input text'", "u c o u"),
    "a hosted call": (responses(ASK, {"type": "web_search_call"}, said("assistant"), ASK), "web_search_call", "Cannot determine type of 'item'", "u a u"),
    "an unknown item": (responses(ASK, {"type": "novel", "text": "a"}), '"type": "novel"', "Unsupported input item type", "u u"),
    "a refusal part": (responses(ASK, said("assistant", [{"type": "refusal", "refusal": "no"}]), ASK), "refusal", "unsupported content[].type", "u a u"),
    "a huge key": (responses(ASK, function_call(arguments=json.dumps({"k" * 300: 1})), output()), "k" * 300, "Invalid property name in 'input[1].arguments'", "u c o"),
    "a marker's scope": (messages(user(), system=[text("a", cache_control=SCOPED)]), "scope", "system.0.cache_control.ephemeral.scope: Extra inputs are not permitted", "u:t"),
    "a tool's key": (messages(user(), tools=[{**TOOL, "eager": True}]), "eager", "tools.0.custom.eager: Extra inputs are not permitted", "u:t"),
    "a message's key": (messages(user(at=1)), '"at"', "messages.0.at: Extra inputs are not permitted", "u:t"),
    "a marker on thinking": (messages(user(), turn("assistant", {**thinking(), "cache_control": SCOPED}, "a"), user()), "cache_control", "messages.1.content.0.thinking.cache_control: Extra inputs are not permitted", "u:t a:kt u:t"),
    "a nested marker": (messages(user(), CALL, turn("user", tool_result(content=[text("a", cache_control=SCOPED)]))), '"a", "cache_control"', "cache_control may not be specified within `tool_result.content`.", "u:t a:c u:r"),
    "another account's search": (messages(user(), turn("assistant", server_call(), server_result(), "a"), user()), "web_search_tool_result", "Invalid `encrypted_content` in `search_result` block", "u:t a:t u:t"),
    "a large image in a result": (messages(user(), CALL, turn("user", tool_result(content=[image_block(9000, 1)]), image_block())), image_block(9000, 1)["source"]["data"], "messages.2.content.0.image.source.base64.data: At least one of the image dimensions exceed max allowed size: 8000 pixels", "u:t a:c u:ri"),
    "a document": (messages(turn("user", PDF), assistant(), user()), "AAAA", "Input should be 'text', 'image', 'tool_use', 'tool_result' or 'thinking'", "u:t a:t u:t"),
    "a system message": (messages(system(), user()), '"role": "system"', "messages[0].role: unknown variant `system`, expected `user` or `assistant`", "u:t u:t"),
    "thinking that ends an old turn": (messages(user(), turn("assistant", "a", thinking()), user()), "signature", "The final block in an assistant message cannot be `thinking`.", "u:t a:t u:t"),
}  # fmt: skip


@pytest.mark.parametrize("known", [True, False], ids=["its own error", "Bad Request"])
@pytest.mark.parametrize("name", CURED)
def test_cured_and_remembered(name, known):
    request, words, error, shape = CURED[name]
    fake = refusing("responses" if "input" in request else "messages", words, error if known else "Bad Request")
    assert (fake.ask(request).status == 200 and outline(fake.sent[-1]) == shape) or not known
    assert fake.settle(request).statuses == (200,)


@pytest.mark.parametrize("says", [None, "Bad Request"])
@pytest.mark.parametrize(
    ("api", "traits"),
    [
        ("responses", ["openai", "stored"]),
        ("responses", ["as chat", "deepseek"]),
        ("responses", ["as chat", "local"]),
        ("messages", ["claude", "no prefill"]),
        ("messages", ["deepseek"]),
        ("messages", ["local"]),
    ],
)
def test_a_provider_behind_an_unknown_url_is_learned(api, traits, says):
    outcomes = [judged(api, *traits, says=says).insist(WRITERS[api](random.Random(seed)).damaged()) for seed in SEEDS]
    assert not says or any(each.cured_by_guess for each in outcomes)
    assert [seed for seed, each in enumerate(outcomes) if each.status != 200] == []
    assert any(len(each.statuses) > 1 for each in outcomes)


@pytest.mark.parametrize(
    ("request_body", "status", "error", "advice"),
    [
        (responses(output(), previous_response_id="r"), 400, "llama.cpp does not support 'previous_response_id'.", "whole history"),
        (responses(output(), previous_response_id="r"), 404, "Previous response with id 'r' not found.", "whole history"),
        (responses(ASK, {"type": "item_reference", "id": "x"}, {"type": "web_search_call"}), 400, "Cannot determine type of 'item'", "store: false"),
        (responses(ASK, {"type": "item_reference", "id": "x"}), 404, "Item with id 'x' not found.", "store: false"),
        (responses({"type": "compaction"}, ASK, plain_reasoning(), ASK), 400, "Cannot determine type of 'item'", "only copy"),
    ],
)  # fmt: skip
def test_lost_stored_state_is_sent_once_and_explained(request_body, status, error, advice):
    outcome = refusing("responses", "", error, status, provider="llama-server").ask(request_body)
    assert (outcome.statuses, outcome.refusal.result) == ((status,), "uncured")
    assert advice in outcome.refusal.advice


def test_a_summary_of_earlier_turns_is_never_guessed_away():
    fake = refusing("messages", "compaction", "Bad Request")
    assert fake.insist(messages(turn("assistant", {"type": "compaction", "content": "a"}, "b"), user())).status == 400
    assert all("compaction" in json.dumps(each) for each in fake.sent)


def test_a_top_level_option_that_is_refused_is_left_to_the_user():
    fake = refusing("messages", "output_config", "output_config: Extra inputs are not permitted")
    outcome = fake.ask(messages(user(), turn("assistant", thinking(), "a"), user(), output_config={}))
    assert (outcome.statuses, outcome.refusal.kind) == ((400,), "parameter")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("You're out of extra usage. Add more at claude.ai/settings/usage", "quota"),
        ("This credential is only authorized for use with Claude Code", "key"),
        ("We've updated our Consumer Terms and Privacy Policy.", "key"),
        ("Unexpected value(s) `x` for the `anthropic-beta` header.", "parameter"),
        ("The long context beta is not yet available for this subscription.", "parameter"),
        ("adaptive thinking is not supported on this model", "parameter"),
        ("This model does not support the effort parameter.", "parameter"),
        ("thinking.block_binding: Extra inputs are not permitted", "parameter"),
        ("Store must be set to false", "parameter"),
        ("Instructions are required", "parameter"),
        ("Encrypted content is not supported with this model.", "parameter"),
        ("stop: List should have at least 1 item after validation, not 0", "parameter"),
        ("The 'gpt-5' model is not supported when using Codex with a ChatGPT account.", "model"),
        ("model gpt-4o does not support Responses API.", "model"),
        ("Your input exceeds the context window of this model.", "overflow"),
        ("prompt is too long: 210000 tokens > 200000 maximum", "overflow"),
    ],
)
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_refusals_that_are_not_about_the_history(api, error, kind):
    reading = read(400, json.dumps({"error": {"message": error}}), b"{}", ["stop", "thinking", "store"], APIS[api])
    assert (reading.unrelated, reading.cures) == (kind, {})


def test_one_conversations_misplaced_system_message_changes_no_other():
    fake = Fake(lambda r: "role 'system' must follow a 'user' message" * (outline(r)[0] == "s"), api="messages")
    assert (fake.ask(messages(system(), user("a"))).status, outline(fake.sent[-1])) == (200, "u:t s:t")
    assert fake.ask(messages(user("b"), system())).findings.repairs == ()
