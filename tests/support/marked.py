"""Healthy histories whose every text has a mark, and finding those marks in the real llama-server's prompt."""

import json
import re

from tests.support import items
from tests.support.llama import STOP_AT_ONCE, llama_client
from tests.support.messages import CUT, assistant, call, calls, chat, png, result, say, system, text, user
from tests.support.running import CHAT

PATHS = {"chat": CHAT, **items.PATHS}
UNPARSED = "--skip-chat-parsing"  # in Messages the toy cannot be stopped, and its answer may fail to parse
_A, _B = "abcDEF123", "abcDEF456"
_FIRST, _SECOND = call(_A, '{"path": "MARKarguments"}'), call(_B, '{"path": "MARKmore"}')
_ASKED, _ANSWERED = user("MARKquestion"), [assistant("MARKanswer"), user("MARKlast")]
_ROUND = [calls(_FIRST, content=""), result(_A, "MARKresult")]
_PDF = {"type": "file", "file": {"filename": "MARKfile", "file_data": "data:application/pdf;base64,AAAA"}}
SHAPES = {
    "a system message": [system("MARKsystem"), _ASKED, *_ANSWERED],
    "two system messages": [system("MARKsystem"), system("MARKsecond"), _ASKED],
    "a late system message": [
        system("MARKsystem"),
        _ASKED,
        assistant("MARKanswer"),
        system("MARKlate"),
        user("MARKlast"),
    ],
    "a developer message": [{"role": "developer", "content": "MARKdeveloper"}, _ASKED],
    "two user messages": [_ASKED, user("MARKsecond")],
    "text in parts": [user([text("MARKone"), text("MARKtwo")]), assistant([text("MARKanswer")]), user("MARKlast")],
    "an opening answer": _ANSWERED,
    "a call": [_ASKED, *_ROUND],
    "a system message and a call": [system("MARKsystem"), _ASKED, *_ROUND],
    "a call in text": [_ASKED, assistant("Action: MARKaction"), result("call_1", "MARKresult")],
    "an earlier call": [_ASKED, *_ROUND, *_ANSWERED],
    "text beside a call": [_ASKED, calls(_FIRST, content="MARKbeside"), result(_A, "MARKresult")],
    "two calls": [_ASKED, calls(_FIRST, _SECOND, content=""), result(_A, "MARKresult"), result(_B, "MARKother")],
    "a result in parts": [_ASKED, _ROUND[0], result(_A, [text("MARKone"), text("MARKtwo")])],
    "a user behind a result": [_ASKED, *_ROUND, user("MARKlast")],
    "an image in a result": [_ASKED, _ROUND[0], result(_A, [text("MARKresult"), png()])],
    "a PDF in a result": [_ASKED, _ROUND[0], result(_A, [text("MARKresult"), _PDF])],
    "a PDF in a user's turn": [user([text("MARKquestion"), _PDF]), *_ANSWERED],
}


def _part(part, api, role):
    if part["type"] == "text":
        kind = "text" if api == "messages" else "output_text" if role == "assistant" else "input_text"
        return {"type": kind, "text": part["text"]}
    if part["type"] == "image_url":
        return items.image_block() if api == "messages" else items.input_image()
    if api == "responses":
        return {"type": "input_file", **part["file"]}
    source = {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}
    return {"type": "document", "title": part["file"]["filename"], "source": source}


def _input_of(arguments):
    return arguments if arguments == CUT else json.loads(arguments)


def written_in(api, messages):
    """A chat history as a request of any API."""
    if api == "chat":
        return chat(*messages)
    entries = []
    for message in messages:
        role, given, made = message["role"], message["content"], message.get("tool_calls", ())
        given = given or ""
        parts = [_part(each, api, role) for each in ([text(given)] if isinstance(given, str) else given) if given]
        content = given if isinstance(given, str) else parts
        if api == "responses" and role == "tool":
            entries.append(items.output(message["tool_call_id"], content))
        elif api == "responses":
            entries += [items.said(role, parts or "")] * bool(parts or not made)
            entries += [items.function_call(each["id"], each["function"]["arguments"]) for each in made]
        elif role != "tool":
            uses = [items.tool_use(each["id"], _input_of(each["function"]["arguments"])) for each in made]
            entries.append({"role": "system" if role == "developer" else role, "content": parts + uses})
        elif entries[-1]["role"] == "user":
            entries[-1]["content"].append(items.tool_result(message["tool_call_id"], content))
        else:
            entries.append(user([items.tool_result(message["tool_call_id"], content)]))
    if api == "responses":
        return items.responses(*entries)
    own = {"system": entries.pop(0)["content"]} if entries[0]["role"] == "system" else {}
    return items.messages(*entries, **own)


_LEGACY = assistant("", function_call=_FIRST["function"]), say("function", "MARKresult", name="read_file")
_SEARCH = {**items.server_call(), "input": {"query": "MARKquery"}}
_FOUND = items.server_result("srvtoolu_1", {"type": "web_search_result", "title": "MARKfound"})
_OWN_SHAPES = {
    "chat": {
        "a legacy call": chat(_ASKED, *_LEGACY),
        "a refusal": chat(_ASKED, assistant(None, refusal="MARKrefusal"), user("MARKlast")),
    },
    "responses": {
        "instructions and a call": {**written_in("responses", [_ASKED, *_ROUND]), "instructions": "MARKsystem"},
        "a refusal": items.responses(
            _ASKED, items.said("assistant", [{"type": "refusal", "refusal": "MARKrefusal"}]), user("MARKlast")
        ),
    },
    "messages": {
        "a server tool": items.messages(_ASKED, assistant([_SEARCH, _FOUND, text("MARKanswer")]), user("MARKlast")),
        "a compaction": items.messages(
            _ASKED, assistant([{"type": "compaction", "content": "MARKsummary"}]), user("MARKlast")
        ),
    },
}


def marked_requests(api):
    """The shapes that all APIs have, and this one's own."""
    return {name: written_in(api, messages) for name, messages in SHAPES.items()} | _OWN_SHAPES[api]


def unread(url, server, api):
    """By shape, what did not reach the prompt. The toy has no eyes, so an image counts if the model is told of it."""
    lost = {}
    with llama_client() as client:
        for number, (name, healthy) in enumerate(marked_requests(api).items()):
            request = {**healthy, "max_output_tokens": 1, **STOP_AT_ONCE}
            body = json.dumps(request).replace("MARK", f"MARK{number}")  # so that no earlier prompt counts
            client.post(url + PATHS[api], content=body, headers={"x-session-id": name})
            prompt = client.get(server + "/slots").json()[0].get("prompt", "")
            marks = {*re.findall(r"MARK\w+", body), *["image/png"] * ("iVBOR" in body)}
            if missing := sorted(each for each in marks if each not in prompt):
                lost[name] = missing if f"MARK{number}" in prompt else ["refused"]
    return lost
