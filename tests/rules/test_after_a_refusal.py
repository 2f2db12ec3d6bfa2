"""The rules for media, schemas, content shapes, tokens and signatures."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.apis import RULES
from proxy.repair import repair
from tests.support.generator import Writer
from tests.support.messages import assistant, call, calls, chat, png, result, text, user

EVERY_KEYWORD = "pattern format const minimum patternProperties additionalProperties not default".split()  # noqa: SIM905


def mended(rule, *messages):
    return repair(chat(*messages), rules={rule: True}).request["messages"]


def schema_after(schema, rule, settings=True):
    request = chat(user(), tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}])
    return repair(request, rules={rule: settings}).request["tools"][0]["function"]["parameters"]


@pytest.mark.parametrize(
    ("part", "what"),
    [
        (png(), "image (image/png)"),
        ({"type": "image_url", "image_url": "https://example.com/a.png"}, "image (https://example.com/a.png)"),
        ({"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}}, "file (a.pdf)"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}, "audio (wav)"),
        ({"type": "novel", "words": "kept"}, 'part {"type":"novel","words":"kept"}'),
    ],
)
def test_the_note_says_what_was_there(part, what):
    (note,) = mended("unsupported-media", user(), calls(), result(content=[text("a"), part]))[2]["content"][1:]
    assert note == text(f"[Removed, because the model could not take it: {what}]")


@pytest.mark.parametrize(
    ("start", "real"), [("/9j/4AAQSkZJRgAB", "jpeg"), ("R0lGODlhAQABAAAA", "gif"), ("UklGRiQAAABXRUJQ", "webp")]
)
def test_a_media_type_is_read_from_the_first_bytes(start, real):
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{start}", "detail": "low"}}
    (after,) = mended("media-type", user([part]))[0]["content"]
    assert after["image_url"] == {"url": f"data:image/{real};base64,{start}", "detail": "low"}


def test_a_schema_is_completed_only_where_schemas_stand():
    schema = {
        "properties": {"description": {"type": ["array", "null"], "description": None, "default": {"type": "array"}}}
    }
    inner = {"type": ["array", "null"], "default": {"type": "array"}, "items": {}}
    assert schema_after(schema, "incomplete-schema") == {"properties": {"description": inner}, "type": "object"}
    assert schema_after(None, "incomplete-schema") == {"type": "object", "properties": {}}


def test_a_schema_is_loosened_and_the_model_is_still_told():
    schema = {
        "$schema": "x",
        "properties": {
            "pattern": {"type": "string", "pattern": "[a-z]+", "description": "A word."},
            "whole": {"pattern": "^a$"},
            "colour": {"$ref": "#/$defs/c", "description": "The fill."},
            "tree": {"$ref": "#/$defs/t", "title": "x"},
            "lost": {"$ref": "#/nowhere"},
        },
        "$defs": {"c": {"enum": ["red"], "description": "A colour."}, "t": {"items": {"$ref": "#/$defs/t"}}},
    }
    assert schema_after(schema, "unsupported-schema") == {
        "properties": {
            "pattern": {"type": "string", "description": 'A word. (pattern: "[a-z]+")'},
            "whole": {"pattern": "^a$"},
            "colour": {"enum": ["red"], "description": "The fill."},
            "tree": {"$ref": "#/$defs/t"},
            "lost": {},
        },
        "$defs": schema["$defs"],
    }


leaves = st.sampled_from([{}, {"type": "string", "pattern": "a"}, {"const": 1}, {"minimum": 2}, {"type": "array"}])
schemas = st.recursive(
    leaves,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(st.sampled_from(["a", "pattern"]), inner),
            "patternProperties": st.dictionaries(st.just("^a"), inner),
            "additionalProperties": st.just(False) | inner,
            "items": inner,
            "anyOf": st.lists(inner, min_size=1, max_size=2),
            "oneOf": st.lists(inner, min_size=1, max_size=2),
            "not": inner,
        },
    ),
    max_leaves=4,
)
values = st.recursive(
    st.sampled_from(["a", "b", 1, 3]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "ab", "pattern"]), inner),
    max_leaves=3,
)


@given(schemas, st.lists(values, min_size=20, max_size=20), st.lists(st.sampled_from(EVERY_KEYWORD), unique=True))
def test_arguments_that_were_valid_stay_valid(inner, samples, remove):
    schema = {"type": "object", "properties": {"x": inner}}
    before, complete, loose = (
        [jsonschema.Draft202012Validator(each).is_valid({"x": sample}) for sample in samples]
        for each in (
            schema,
            schema_after(schema, "incomplete-schema"),
            schema_after(schema, "unsupported-schema", {"remove": remove}),
        )
    )
    assert complete == before
    assert all(now for was, now in zip(before, loose, strict=True) if was)


def test_a_thinking_part_moves_with_its_signature():
    signed = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    turn = mended("thinking-part", user(), calls(content=[signed]), result())[1]
    assert turn == calls(reasoning_content="Hm.", thinking_blocks=[signed])


def test_tokens_are_broken_up_wherever_they_stand_and_other_brackets_are_not():
    arguments = '{"a": "<|im_end|> \\u003c__media__\\u003e"}'
    turn = calls(call(arguments=arguments), reasoning_content="[INST]")
    after = mended("special-token", user([text("<\uff5cend\uff5c> a <| b |> <div> x[IMGS]")]), turn, result())
    assert after[0]["content"] == [text("< \uff5cend\uff5c> a <| b |> <div> x[IMGS]")]
    assert json.loads(after[1]["tool_calls"][0]["function"]["arguments"]) == {"a": "< |im_end|> < __media__>"}
    assert after[1]["reasoning_content"] == "[ INST]"


@pytest.mark.parametrize(
    ("raw", "kept"),
    [
        (
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Done.<|return|>",
            "Done.",
        ),
        ("<|channel|>analysis<|message|>Only this.", "Only this."),
        ("Write <|channel|>final<|message|> first.", "Write <|channel|>final<|message|> first."),
    ],
)
def test_channel_tags(raw, kept):
    assert mended("channel-tags", user(), assistant(raw), user())[1]["content"] == kept


def test_every_kind_of_signature_goes_and_plain_reasoning_stays():
    plain = {"type": "reasoning.summary", "summary": "Hm."}
    signed = {**call("c1__thought__abc"), "extra_content": {"google": {"thought_signature": "abc"}}}
    keys = {
        "reasoning_details": [plain, {"data": "abc"}],
        "reasoning_opaque": "abc",
        "thinking_blocks": [{"data": "abc"}],
    }
    turn = calls(signed, content=[{"type": "redacted_thinking", "data": "abc"}], reasoning_content="Hm.", **keys)
    after = mended("refused-signature", user(), turn, result(signed["id"]))
    skipped = {**call(), "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
    assert after[1:] == [calls(skipped, reasoning_content="Hm.", reasoning_details=[plain]), result()]


AFTER_A_REFUSAL = [name for name, rule in RULES.items() if not rule.everywhere and name != "refused-reasoning"]


@given(st.randoms(use_true_random=True).map(Writer), st.sets(st.sampled_from(AFTER_A_REFUSAL)))
def test_any_set_of_optional_rules_settles(writer, names):
    # unread-call undoes foreign-call, and unread-answer would quote role-alternation's filler.
    rules = dict.fromkeys(names - {"unsupported-media", "unread-call", "unread-answer"}, True)
    assert repair(repair(writer.damaged(), rules=rules).request, rules=rules).repairs == ()


def test_branches_that_now_overlap_are_not_exclusive():
    schema = {"oneOf": [{"type": "string", "pattern": "a"}, {"type": "string", "pattern": "b"}]}
    assert jsonschema.Draft202012Validator(schema_after(schema, "unsupported-schema")).is_valid("a")
