"""One reply in any API's form, and what a client makes of it. The official packages do the reading."""

import itertools
import json
from typing import NamedTuple

import anthropic
import openai

from tests.support import items, wire
from tests.support.messages import call, chat, text, user
from tests.support.mock import OK, completion, event

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "lines": {"type": "integer"}}}
_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}


class Said(NamedTuple):
    """What a model says. A call is a name and its arguments, as text for a mock and as a value from a client."""

    text: str = ""
    calls: tuple = ()
    thought: str = ""
    finish: str = ""
    signature: str = ""


def asking(api, *more, tools=None, **keys):
    schemas = tools or {"read_file": SCHEMA}
    plain = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    if api == "chat":
        return chat(user(), *more, tools=[{"type": "function", "function": each} for each in plain], **keys)
    if api == "responses":
        return items.responses(user(), *more, tools=[{"type": "function", **each} for each in plain], **keys)
    return items.messages(user(), *more, tools=[{"name": k, "input_schema": v} for k, v in schemas.items()], **keys)


def _pieces(words, size):
    return [words[start : start + size] for start in range(0, len(words), size)]


def _chat(said, finish, size):
    made = [call(f"c{n}", arguments, name) for n, (name, arguments) in enumerate(said.calls)]
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    if not size:
        message = {"content": said.text, "reasoning_content": said.thought, **({"tool_calls": made} if made else {})}
        return {**completion(message, finish), "usage": usage}
    deltas = [{"role": "assistant", "content": ""}, *({"reasoning_content": e} for e in _pieces(said.thought, size))]
    deltas += [{"reasoning_opaque": said.signature}] * bool(said.signature)
    deltas += [{"content": each} for each in _pieces(said.text, size)]
    for index, each in enumerate(made):
        deltas.append({"tool_calls": [{**each, "index": index, "function": {**each["function"], "arguments": ""}}]})
        pieces = _pieces(each["function"]["arguments"], size)
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
    last = json.dumps({**OK, "object": "chat.completion.chunk", "choices": [], "usage": usage}).encode()
    return [*map(event, deltas), event({}, finish), b"data: %s\n\n" % last, b"data: [DONE]\n\n"]


def _responses(said, finish, size):
    sealed = {"encrypted_content": said.signature} if said.signature else {}
    made = [items.plain_reasoning(said.thought, id="rs_1", **sealed)] * bool(said.thought)
    part = {"type": "output_text", "text": said.text, "annotations": []}
    made += [items.said("assistant", [part], id="msg_1", status="completed")] * bool(said.text)
    made += [items.function_call(f"c{n}", given, name, id=f"fc_{n}") for n, (name, given) in enumerate(said.calls)]
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(finish)
    whole = wire.response(
        made, **({"status": "incomplete", "incomplete_details": {"reason": reason}} if reason else {})
    )
    if not size:
        return whole
    events = [("created", {"response": wire.response([], status="in_progress")})]
    for index, item in enumerate(made):
        at, is_call = {"output_index": index, "item_id": item["id"]}, "arguments" in item
        bare = {**item, **({"arguments": ""} if is_call else {"content": []})}
        events.append(("output_item.added", {"output_index": index, "item": bare}))
        if is_call:
            events += [("function_call_arguments.delta", {**at, "delta": e}) for e in _pieces(item["arguments"], size)]
        else:
            at, own = {**at, "content_index": 0}, item["content"][0]
            events.append(("content_part.added", {**at, "part": {**own, "text": ""}}))
            events += [(f"{own['type']}.delta", {**at, "delta": e, "logprobs": []}) for e in _pieces(own["text"], size)]
            events += [(f"{own['type']}.done", {**at, "text": own["text"], "logprobs": []})]
            events += [("content_part.done", {**at, "part": own})]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((whole["status"], {"response": whole}))
    return [wire.named(f"response.{kind}", **keys, sequence_number=n) for n, (kind, keys) in enumerate(events)]


def _messages(said, finish, size):
    made = [(items.thinking("", ""), "thinking", said.thought)] * bool(said.thought)
    made += [(text(""), "text", said.text)] * bool(said.text)
    made += [(items.tool_use(f"c{n}", {}, name), "input", given) for n, (name, given) in enumerate(said.calls)]
    if not size:
        blocks = [{**block, key: _object(words) if key == "input" else words} for block, key, words in made]
        return {**wire.message(blocks), "stop_reason": _REASONS[finish]}
    events = [wire.named("message_start", message={**wire.message([]), "stop_reason": None})]
    for index, (block, key, words) in enumerate(made):
        kind, field = ("input_json_delta", "partial_json") if key == "input" else (f"{key}_delta", key)
        deltas = [{"type": kind, field: each} for each in _pieces(words, size)]
        deltas += [{"type": "signature_delta", "signature": said.signature}] * (key == "thinking")
        events.append(wire.named("content_block_start", index=index, content_block=block))
        events += [wire.named("content_block_delta", index=index, delta=each) for each in deltas]
        events.append(wire.named("content_block_stop", index=index))
    last = wire.named("message_delta", delta={"stop_reason": _REASONS[finish]}, usage={"output_tokens": 1})
    return [*events, last, wire.named("message_stop")]


def _object(words):
    try:
        return json.loads(words)
    except ValueError:
        return {}


def spelt(api, said, size=0):
    """The events for pieces of this size, or the plain reply if that is 0."""
    finish = said.finish or ("tool_calls" if said.calls else "stop")
    return {"chat": _chat, "responses": _responses, "messages": _messages}[api](said, finish, size)


def saying(*answers, size=7):
    """A mock's handler. The last answer is repeated."""
    left, numbers = list(answers), itertools.count(1)

    def handler(request):
        api = next(each for each in ("chat", "responses", "messages") if each in request.target)
        said = left.pop(0) if left[1:] else left[0]
        if request.json.get("stream"):
            own_id = b"resp_%d" % next(numbers)
            request.stream(*(each.replace(b"resp_1", own_id) for each in spelt(api, said, size)))
        else:
            request.reply(spelt(api, said))

    return handler


class Heard(NamedTuple):
    text: str
    calls: list
    finish: str
    output_tokens: int


def heard(api, body, is_stream):
    """It raises if the API's own package cannot read the reply, or if a stream disagrees with its last event."""
    package = anthropic if api == "messages" else openai
    http = package.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]
    library, kind = __import__(http), "text/event-stream" if is_stream else "application/json"
    transport = library.MockTransport(lambda _: library.Response(200, content=body, headers={"content-type": kind}))
    with library.Client(transport=transport, trust_env=False) as own:
        client = (anthropic.Anthropic if api == "messages" else openai.OpenAI)(api_key="made-up", http_client=own)
        return {"chat": _hear_chat, "responses": _hear_responses, "messages": _hear_messages}[api](client, is_stream)


def _hear_chat(client, is_stream):
    whole = client.chat.completions.create(model="m", messages=[], stream=is_stream)
    if is_stream:
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in whole:
            try:
                state.handle_chunk(chunk)
            except (openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
                continue
        whole = state.current_completion_snapshot
    (choice,) = whole.choices
    made = choice.message.tool_calls or ()
    assert choice.message.role == "assistant"
    assert len({each.id for each in made if each.id and each.type == "function"}) == len(made)
    calls = [(each.function.name, json.loads(each.function.arguments)) for each in made]
    return Heard(choice.message.content or "", calls, choice.finish_reason, whole.usage.completion_tokens)


def _hear_responses(client, is_stream):
    if is_stream:
        with client.responses.stream(model="m", input="") as stream:
            events = list(stream)
        whole, done = events[-1].response, [each for each in events if each.type == "response.output_item.done"]
        assert [each.sequence_number for each in events] == list(range(len(events)))
        assert [(each.output_index, each.item.id) for each in done] == [(n, e.id) for n, e in enumerate(whole.output)]
        for kind, key in (("response.output_text.delta", "delta"), ("response.output_text.done", "text")):
            assert "".join(getattr(each, key) for each in events if each.type == kind) == whole.output_text
    else:
        whole = client.responses.create(model="m", input="")
    made = [each for each in whole.output if each.type == "function_call"]
    calls = [(".".join(filter(None, (each.namespace, each.name))), json.loads(each.arguments)) for each in made]
    reason = whole.incomplete_details and whole.incomplete_details.reason.replace("max_output_tokens", "length")
    return Heard(whole.output_text, calls, reason or ("tool_calls" if calls else "stop"), whole.usage.output_tokens)


def _hear_messages(client, is_stream):
    if is_stream:
        with client.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
            whole = stream.get_final_message()
    else:
        whole = client.messages.create(model="m", max_tokens=1, messages=[])
    texts = [each.text for each in whole.content if each.type == "text"]
    assert all(texts)
    calls = [(each.name, each.input) for each in whole.content if each.type == "tool_use"]
    finish = next(own for own, theirs in _REASONS.items() if theirs == whole.stop_reason)
    return Heard("".join(texts), calls, finish, whole.usage.output_tokens)
