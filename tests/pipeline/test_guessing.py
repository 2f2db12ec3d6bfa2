"""Refusals whose text says nothing."""

import itertools
import json
import random
from collections import Counter

import pytest
from hypothesis import settings

from proxy.errors import ProxyError
from proxy.learning import learner, memory, notes, search
from tests.support import demands
from tests.support.fake import Fake
from tests.support.messages import FILE, TOOLS, assistant, call, calls, chat, png, result, say, system, text, tool, user

BROKEN = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
AS_JPEG = {"type": "image_url", "image_url": {"url": png()["image_url"]["url"].replace("png", "jpeg", 1)}}
FOREIGN = [{"type": "thinking", "thinking": "hm", "signature": "foreign"}]


def round_of(asked=None, made=None, answer="ok", said="Done.", **keys):
    made = made or [call(f"call_{next(NUMBERS)}")]
    return [user(asked or "go"), calls(*made, **keys), *(result(each["id"], answer) for each in made), assistant(said)]


NUMBERS = itertools.count()
# For each demand, what a conversation must hold to break it: more messages, or another tool.
FAULTS = {
    demands.any_image: lambda: round_of([text("look"), png()]),
    demands.over_twenty_images: lambda: round_of([png(n + 1) for n in range(22)]),
    demands.image_in_result: lambda: round_of(answer=[text("shot"), png(3)]),
    demands.wrong_media_type: lambda: round_of([text("look"), AS_JPEG]),
    demands.broken_image: lambda: round_of([text("look"), BROKEN]),
    demands.file_part: lambda: round_of([text("read"), FILE]),
    demands.thinking_part: lambda: round_of(said=[{"type": "thinking", "thinking": "hm"}, text("Done.")]),
    demands.text_as_list: lambda: round_of(answer=[text("a"), text("b")]),
    demands.text_and_reasoning: lambda: round_of(content="Reading.", reasoning_content="hm"),
    demands.encrypted_without_data: lambda: round_of(reasoning_details=[{"type": "reasoning.encrypted"}]),
    demands.mentions("foreign"): lambda: round_of(thinking_blocks=FOREIGN),
    demands.mentions("<|im_end|>"): lambda: round_of(answer="it ends in <|im_end|>"),
    demands.mentions("<|channel|>"): lambda: round_of(said="<|channel|>final<|message|>Done."),
    demands.late_system: lambda: [system("later"), *round_of()],
    demands.developer: lambda: [say("developer", "note"), *round_of()],
    demands.out_of_turn: lambda: [user("first"), *round_of()],
    demands.parallel_calls: lambda: round_of(made=[call(f"call_{next(NUMBERS)}") for _ in range(2)]),
    demands.odd_name: lambda: round_of(made=[call(f"call_{next(NUMBERS)}", name="files.read")]),
    demands.any_reasoning: lambda: round_of(reasoning_content="hm"),
    demands.extra_key: lambda: round_of(timestamp=1),
    **dict.fromkeys([demands.id_not_nine, demands.null_content, demands.no_reasoning, demands.no_signature], round_of),
    demands.no_root_type: lambda: {"type": "function", "function": {"name": "bare", "parameters": {}}},
    demands.no_items: lambda: tool("list", of={"type": "array"}),
    demands.unanchored_pattern: lambda: tool("find", word={"type": "string", "pattern": "[a-z]+"}),
    demands.any_format: lambda: tool("fetch", url={"type": "string", "format": "uri"}),
}


def conversation(makers):
    messages, tools = [system()], list(TOOLS)
    for made in (make() for make in makers):
        messages, tools = (messages + made, tools) if isinstance(made, list) else (messages, [*tools, made])
    return chat(*messages, user("next"), tools=tools)


def refusing(*hidden, error="Bad Request"):
    return lambda request: error if any(breaks(request) for breaks in hidden) else None


def innocent_images_lost(request, sent, hidden):
    given, kept = demands.images(request), demands.images(sent)
    broken = given.count(BROKEN["image_url"]["url"]) * (demands.broken_image in hidden)
    surplus = len(given) - 20 if demands.over_twenty_images in hidden else 0
    return 0 if demands.any_image in hidden else len(given) - len(kept) - max(broken, surplus)


def test_conversations_are_saved_from_up_to_two_hidden_demands_and_only_the_offending_images_stay_out():
    """Each also holds up to four things that some other server would refuse, and this one takes."""
    rng, seen = random.Random(13), Counter()
    for _ in range(settings.default.max_examples * 5 // 2):
        hidden = rng.sample(list(FAULTS), rng.choice([1, 2]))
        if {demands.any_reasoning, demands.no_reasoning} <= set(hidden):
            continue  # nothing could meet both
        makers = [round_of, *(FAULTS[each] for each in hidden), *rng.sample(list(FAULTS.values()), rng.randint(0, 4))]
        request = conversation(rng.sample(makers, len(makers)))
        fake = Fake(refusing(*hidden, error=f"Error {rng.random()}"))
        seen["conversations"] += 1
        for asked, most in ((1, 5), (2, 9)):
            statuses = fake.ask(request).statuses
            assert (statuses[0], len(statuses) <= most, 200 in statuses[:-1], fake.open_replies) == (
                400,
                True,
                False,
                0,
            )
            assert asked == 2 or {len(demands.images(each)) for each in fake.sent} == {len(demands.images(request))}
            seen["attempts"] += len(statuses)
            if statuses[-1] == 200:
                seen.update({"saved": 1, f"by request {asked}": 1})
                seen["images lost at first"] += innocent_images_lost(request, fake.sent[-1], hidden)
                fake.settle(request)
                assert innocent_images_lost(request, fake.sent[-1], hidden) == 0
                break
    print(dict(seen))  # docs/refusals.md quotes this
    assert seen["saved"] >= 0.985 * seen["conversations"]
    assert seen["images lost at first"] <= 0.2 * seen["conversations"]


@pytest.mark.parametrize("demand", FAULTS, ids=lambda demand: demand.__name__)
def test_one_cause_in_a_plain_history_takes_one_rule(demand):
    outcome = Fake(refusing(demand)).settle(conversation([FAULTS[demand]]))
    assert (outcome.status, len(outcome.learned)) == (200, 1)


def test_a_guess_stays_with_its_conversation():
    fake = Fake(refusing(demands.parallel_calls))
    first, second = (chat(user(name), *FAULTS[demands.parallel_calls]()[1:], user()) for name in "ab")
    fake.settle(first)
    assert (fake.ask(second).statuses, fake.sent[0], fake.memory.everything()) == ((400, 400, 200), second, {})


@pytest.mark.parametrize(("count", "most", "error"), [(23, 20, "No."), (12, 5, "At most 5 image(s) may be provided")])
def test_the_oldest_images_go_and_newer_ones_still_pass(count, most, error):
    history = [message for n in range(count) for message in (user([png(n + 1)]), assistant())]
    fake = Fake(lambda request: error if len(demands.images(request)) > most else None)
    fake.settle(request := chat(*history, user()))
    assert demands.images(fake.sent[-1]) == demands.images(request)[-most:]
    fake.judge = lambda _: None
    fake.ask(chat(*history, user(), assistant(), user([png(1)]), assistant(), user()))
    assert demands.images(fake.sent[0]) == [*demands.images(request)[-most:], png(1)["image_url"]["url"]]


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (BROKEN, "No."),
        (png(9000), "No."),
        (FILE, "No."),
        (FILE, "Invalid value: 'file'. Supported values are: 'text' and 'image_url'."),
        (BROKEN, "Image type not supported: image/bmp"),
        ({"type": "image_url", "image_url": {"url": png()["image_url"]["url"][:40]}}, "No."),
        (png(padding=bytes(9000)), "Image size exceeds the limit of 2.5 MB"),
        (png(padding=bytes(9000)), (413, "No.")),
        (png(padding=bytes(9000)), "No."),
        (png(77), "messages.2.content.1: Could not process image"),
    ],
)
def test_only_the_part_that_is_unfit_or_named_goes(bad, error):
    refused = FILE["file"]["file_data"] if bad is FILE else bad  # under any name
    fake = Fake(lambda request: error if json.dumps(refused) in json.dumps(request) else None)
    fake.insist(chat(user([png(1)]), assistant(), assistant(""), user([png(2), bad, png(3)]), assistant(), user()))
    first, note, last = fake.sent[-1]["messages"][2]["content"]
    assert (fake.sent[-1]["messages"][0]["content"], first, last) == ([png(1)], png(2), png(3))
    assert ("a.pdf" if bad is FILE else "image/png") in note["text"]


def test_what_the_user_has_just_attached_is_never_removed_and_the_next_message_gets_through():
    fake, history = Fake(refusing(demands.any_image)), [user([png(1)]), assistant(), user([png(2)])]
    assert fake.ask(chat(*history)).status == 400
    assert all(png(2) in request["messages"][-1]["content"] for request in fake.sent)
    assert fake.ask(chat(*history, assistant("It is", prefix=True))).status == 400
    assert fake.ask(chat(*history, user("Never mind, and tell me a joke"))).status == 200
    assert Fake(fake.judge).insist(chat(*history[:2], user("Edited"))).status == 200


def test_only_the_tokens_that_were_refused_are_broken_up():
    fake, history = Fake(refusing(demands.mentions("<|im_end|>"))), [user("<|im_end|> <video>"), assistant()]
    fake.settle(chat(*history, user()))
    fake.ask(chat(*history, user(), assistant(), user("<|im_end|> <|other|>")))
    assert [m["content"] for m in fake.sent[0]["messages"][::4]] == ["< |im_end|> <video>", "< |im_end|> <|other|>"]


def test_errors_behind_a_200_climb_with_each_retry_and_keep_only_what_worked():
    history = [message for n in range(4) for message in (user([png(n + 1)]), assistant())]
    bad = png(2)["image_url"]["url"]
    fake = Fake(lambda request: bad in demands.images(request) and (200, "Could not process image"))

    def images_sent(*messages):
        fake.ask(chat(*messages))
        return len(demands.images(fake.sent[-1]))

    assert [images_sent(*history, user()) for _ in range(4)] == [4, 4, 3, 2]
    assert (bad in demands.images(fake.sent[-1]), "error" in fake.text) == (False, False)
    fake, bad = Fake(fake.judge), png(9)["image_url"]["url"]
    assert [images_sent(*history, user([png(9)])) for _ in range(3)] == [5, 5, 4]
    assert images_sent(*history, user("Edited")) == 4


def test_ollamas_500_for_a_text_only_model():
    fake = Fake(refusing(demands.any_image, error=(500, "this model is missing data required for image input")))
    assert fake.ask(conversation([FAULTS[demands.any_image]] * 5)).statuses == (500, 200)


def test_newer_signatures_pass():
    own = [{"type": "thinking", "thinking": "", "signature": "own"}]
    history = [*round_of(thinking_blocks=FOREIGN), *round_of(thinking_blocks=FOREIGN), *round_of(thinking_blocks=own)]
    fake = Fake(refusing(demands.mentions("foreign"), error="Invalid `signature` in `thinking` block"), guess=False)
    fake.ask(chat(*history, user()))
    assert fake.ask(chat(*history, *round_of(thinking_blocks=own), user())).statuses == (200,)
    assert json.dumps(fake.sent).count('"own"') == 2


def test_a_failure_gives_the_first_error_and_is_not_repeated_for_some_minutes(monkeypatch):
    now = [0]
    for module in (learner, memory, notes, search):
        monkeypatch.setattr(module, "monotonic", lambda: now[0])
    fake = Fake(lambda _: f"Error {len(fake.sent)}")
    request = conversation(FAULTS.values())
    attempts = []
    for now[0] in (0, 0, 200, 290, 310):
        outcome = fake.ask(request)
        attempts.append(len(outcome.statuses))
        assert ("Error 1" in fake.text, outcome.kind, outcome.refusal.result) == (True, "clean", "unrecognised")
    assert (attempts, fake.open_replies) == ([4, 9, 3, 3, 9], 0)


def test_guessing_ends_when_its_time_is_up(monkeypatch):
    fake = Fake(lambda _: "No.")
    monkeypatch.setattr(search, "monotonic", lambda: 11 * len(fake.sent))
    assert [len(fake.ask(conversation(FAULTS.values())).statuses) for _ in range(2)] == [4, 4]


@pytest.mark.parametrize("then", [(429, "Slow down"), (500, "Oops"), ProxyError("upstream_failed", "gone")])
def test_a_guess_that_meets_trouble_ends_the_guessing(then):
    def judge(_):
        if len(fake.sent) > 1 and isinstance(then, Exception):
            raise then
        return then if fake.sent[1:] else "First"

    fake = Fake(judge)
    outcome = fake.ask(conversation([round_of]))
    assert (outcome.status, outcome.error, len(fake.sent), "First" in fake.text) == (400, None, 2, True)
    assert (fake.memory.is_empty, fake.open_replies) == (True, 0)


def test_an_overflow_behind_another_fault_reaches_the_agent():
    fake = Fake(lambda request: "No." if demands.id_not_nine(request) else "prompt is too long: 9 tokens > 8 maximum")
    outcome = fake.ask(conversation([round_of]))
    assert (outcome.refusal.kind, "too long" in fake.text) == ("overflow", True)


def test_three_causes_with_an_unknown_error_each():
    errors = {demands.odd_name: "First", demands.any_format: "Second", demands.extra_key: "Third"}
    fake = Fake(lambda request: next((error for breaks, error in errors.items() if breaks(request)), None))
    assert len(fake.settle(conversation(FAULTS[each] for each in errors)).learned) == 3


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, "API key not valid. Please pass a valid API key.", "key"),
        (401, "No.", "key"),
        (429, "No.", "quota"),
        (400, "Your credit balance is too low to access the API.", "quota"),
        (413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000", "quota"),
        (400, "Model Not Exist", "model"),
        (400, "The requested model is not supported.", "model"),
        (404, "The model `gpt-9` does not exist or you do not have access to it.", "model"),
        (400, "Unsupported value: 'temperature' does not support 0.2 with this model.", "parameter"),
        (400, "property 'store' is unsupported", "parameter"),
        (400, "Unrecognized request argument supplied: store", "parameter"),
        (400, "This model's maximum context length is 8192 tokens.", "overflow"),
        (400, "prompt token count of 130000 exceeds the limit of 128000", "overflow"),
        (400, "This model's maximum prompt length is 131072 but the request contains 200000 tokens.", "overflow"),
        (413, "Request body too large for gpt-4o model. Max size: 8000 tokens.", "overflow"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8193", "overflow"),
        (400, 'model "gpt-5-codex" is not accessible via the /chat/completions endpoint', "model"),
        (400, 'The requested model is not available for integrator "vscode-chat".', "model"),
        (400, "The provided model identifier is invalid.", "model"),
        (400, "Model grok-4 does not support parameter presencePenalty.", "parameter"),
        (400, "Argument not supported on this model: store", "parameter"),
        (400, "'messages' must contain the word 'json' in some form, to use 'response_format'", "parameter"),
        (400, "Budget has been exceeded!", "quota"),
        (422, "ExceededBudget: End User=bob over budget. Spend=11, Budget=10", "quota"),
        (400, "User blocked from making LLM API Calls. User=bob", "key"),
        (400, "Violated guardrail policy", "moderation"),
        (400, "model is not loaded", "model"),
        (400, 'Failed to load model "qwen3". Error: insufficient system resources', "model"),
        (400, "User location is not supported for the API use.", "key"),
        (400, "Your organization must be verified to stream this model.", "key"),
        (400, "Your organization must be verified to generate reasoning summaries.", "key"),
        (400, "This organization has been disabled.", "key"),
        (400, "Content violates usage guidelines.", "moderation"),
        (400, "litellm.ContextWindowExceededError: too much", "overflow"),
        (400, "The response was filtered due to the prompt triggering the content management policy.", "moderation"),
        (400, "InternalError.Algo.DataInspectionFailed: Input data may contain inappropriate content.", "moderation"),
    ],
)
def test_what_is_plainly_about_something_else_is_never_guessed_at(status, error, kind):
    options = dict.fromkeys(["temperature", "store", "presence_penalty", "response_format"], 1)
    outcome = Fake(lambda _: (status, error)).ask({**conversation(FAULTS.values()), **options})
    assert (outcome.statuses, outcome.refusal.result, outcome.refusal.kind) == ((status,), "unrelated", kind)


@pytest.mark.parametrize(
    "error",
    [
        "Ids are case-sensitive",
        "Invalid 'input[1].encrypted_content': string too long",
        "Tool call validation failed: messages[3].tool_calls[0].id is malformed",
        "This model does not support tool call ids with a dot",
        "No available tool call matches this result",
        "Invalid schema for function 'get_billing_info': 'uri' is not a valid format.",
        "Invalid schema for function 'safety_check': 'uri' is not a valid format.",
        "Invalid value: 'developer'. Supported values are: 'system', 'assistant', 'user'.",
        "The first message must be from the user",
        "This content type is not supported with this model",
        "Cannot read 'we have run out of quota again, so please look into it'",
    ],
)
def test_words_that_only_sound_like_something_else(error):
    request = chat(*round_of("we have run out of quota again, so please look into it"), user(), user="me")
    request["tools"] = [tool("safety_check")]
    assert Fake(refusing(demands.id_not_nine, error=error)).ask(request).status == 200


def test_without_guess_only_known_texts_are_cured():
    fake = Fake(refusing(demands.late_system), guess=False)
    assert fake.ask(chat(user(), system(), user())).statuses == (400,)


@pytest.mark.parametrize("options", [{"thinking": {"type": "disabled"}}, {"tools": None}])
def test_a_refusal_for_missing_reasoning_overrules_what_the_request_says(options):
    error = "The `reasoning_content` in the thinking mode must be passed back to the API."
    fake = Fake(lambda request: "reasoning_content" not in request["messages"][1] and error, profile="deepseek")
    assert fake.ask(chat(user(), assistant(), user(), **options)).statuses == (400, 200)


def test_what_another_conversation_lost_is_not_taken_from_one_that_can_keep_it():
    fake = Fake(refusing(demands.broken_image, demands.image_in_result))
    assert list(fake.settle(chat(user([BROKEN]), assistant(), user())).learned) == ["unsupported-media"]
    assert list(fake.settle(conversation([FAULTS[demands.image_in_result]])).learned) == ["image-in-result"]


def test_a_500_that_comes_after_the_history_has_rendered_is_not_guessed_at():
    def judge(request):
        was_sent = any(request is each for each in fake.sent)
        return (500, "No.") if demands.no_items(request) or was_sent else None

    fake = Fake(judge, "llama-server")
    assert fake.ask(conversation([FAULTS[demands.no_items], round_of])).statuses == (500, 500)


@pytest.mark.parametrize("broken", ["sender.read", "prepare.Survey.of"])
def test_a_bug_in_learning_leaves_the_client_the_upstreams_answer(monkeypatch, broken):
    monkeypatch.setattr(f"proxy.pipeline.{broken}", lambda *_: 1 / 0)
    fake = Fake(refusing(demands.id_not_nine))
    assert (fake.ask(conversation([round_of])).status, "Bad Request" in fake.text, fake.open_replies) == (400, True, 0)


def test_a_bug_in_remembering_leaves_the_client_the_accepted_reply(monkeypatch):
    monkeypatch.setattr("proxy.learning.learner.difference", lambda *_: 1 / 0)
    fake = Fake(refusing(demands.id_not_nine))
    assert (fake.ask(conversation([round_of])).status, fake.open_replies) == (200, 0)
