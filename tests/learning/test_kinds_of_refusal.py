"""Refusals that an edit cures, each in all three APIs, against a mock that knows one demand."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from proxy.rules.keys import HINTS
from tests.support import items
from tests.support.fake import Fake
from tests.support.marked import PATHS, written_in
from tests.support.messages import FILE, TOOLS, assistant, call, calls, chat, result, system, text, user
from tests.support.running import eventually

ROUND = [user("KEEP the question"), calls(call("call00001")), result("call00001", "KEEP the result")]
END = [assistant("KEEP the answer"), user("KEEP going")]
LEGACY = [
    assistant(None, function_call={"name": "read_file", "arguments": '{"path": "KEEP it"}'}),
    {"role": "function", "name": "read_file", "content": "KEEP the result"},
]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def nodes(value):
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from nodes(each)


def strings(value):
    return [each for node in nodes(value) for each in node.values() if isinstance(each, str)]


def declared(request):
    tools = [each.get("function", each) for each in request["tools"]]
    return [(each["name"], each.get("parameters", each.get("input_schema"))) for each in tools]


def with_tool(name="more", schema=SCHEMA, description="KEEP the tool"):
    def make(api):
        plain = {
            "name": name,
            "description": description,
            "input_schema" if api == "messages" else "parameters": schema,
        }
        forms = {"chat": {"type": "function", "function": plain}, "responses": {"type": "function", **plain}}
        request = written_in(api, ROUND + END)
        return {**request, "tools": [*request["tools"], forms.get(api, plain)]}

    return make


def history(*messages, **keys):
    return lambda api: {**written_in(api, [*messages, *END]), **keys}


def named(name):
    return {**FILE, "file": {**FILE["file"], "filename": name}}


def file_names(request):
    files = [node for node in nodes(request) if "file_data" in node or node.get("type") == "document"]
    return [each.get("filename", each.get("title")) for each in files]


def text_behind_a_call(api):
    if api == "responses":
        made = [items.function_call("a"), items.said("assistant", "KEEP it"), items.function_call("b")]
        return items.responses(ROUND[0], *made, items.output("a"), items.output("b"))
    made = items.turn("assistant", items.tool_use(), "KEEP it")
    return items.messages(ROUND[0], made, items.turn("user", items.tool_result()))


class Kind(NamedTuple):
    make: Callable
    is_refused: Callable
    error: str
    rule: str
    apis: tuple = tuple(PATHS)


def choice(word, wrapped=lambda branch: branch):
    branches = [{"properties": {name: {"description": f"KEEP {name}"}}, "required": [name]} for name in ("id", "url")]
    return Kind(
        with_tool(schema={"type": "object", "properties": {}, word: list(map(wrapped, branches))}),
        lambda request: any(word in schema for _, schema in declared(request)),
        "tools.1.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level",
        "unsupported-schema",
    )


KINDS = {
    "a tool declared twice": Kind(
        with_tool("read_file"),
        lambda request: len(dict(declared(request))) < len(declared(request)),
        "Tool names must be unique.",
        "duplicate-tool",
    ),
    **{f"{word} at the top": choice(word) for word in ("anyOf", "oneOf", "allOf")},
    "a choice within a choice": choice("oneOf", lambda branch: {"allOf": [{"anyOf": [branch]}, {"$ref": "#"}]}),
    "a boolean branch": Kind(
        with_tool(schema={"type": "object", "properties": {"maybe": {"anyOf": [True, {"type": "null"}]}}}),
        lambda request: any(True in node.get("anyOf", ()) for node in nodes(request)),
        "json: cannot unmarshal bool into Go struct field ToolFunctionParameters.tools.function.parameters.properties",
        "incomplete-schema",
    ),
    "a boolean schema": Kind(
        with_tool(schema={"type": "object", "properties": {"anything": True}}),
        lambda request: any(True in schema["properties"].values() for _, schema in declared(request)),
        "json: cannot unmarshal bool into Go struct field ToolFunctionParameters.tools.function.parameters.properties",
        "incomplete-schema",
    ),
    "a long description": Kind(
        with_tool(description="KEEP the start. " + "Words. " * 200 + "KEEP the end"),
        lambda request: any(len(each) > 1024 for each in strings(request["tools"])),
        "Invalid 'tools[1].function.description': string too long. Expected a string with maximum length 1024.",
        "oversized-description",
    ),
    "text behind a call": Kind(
        text_behind_a_call,
        lambda request: ":ct" in items.outline(request),
        "This model does not support assistant message prefill. The conversation must end with a user message.",
        "text-behind-call",
        ("messages",),
    ),
    "text between calls": Kind(
        text_behind_a_call,
        lambda request: "c a" in items.outline(request),
        "No tool output found for tool call a.",
        "text-behind-call",
        ("responses",),
    ),
    "a speaker's name": Kind(
        lambda _: chat(user("KEEP it", name="First Speaker"), *END),
        lambda request: any(" " in each.get("name", "") for each in request["messages"]),
        "Invalid 'messages[0].name': string does not match pattern. Expected a string that matches the pattern.",
        "speaker-name",
        ("chat",),
    ),
    **{
        f"a call's name, {fault}": Kind(
            history(ROUND[0], calls(call("a", name=name)), result("a")),
            lambda request, name=name: name in strings(request),
            f"Invalid 'messages[1].tool_calls[0].function.name': {fault}.",
            "tool-name-format",
            ("chat",),
        )
        for name, fault in [("multi_tool_use.parallel", "string does not match pattern"), ("x" * 80, "string too long")]
    },
    "a result without a name": Kind(
        history(*ROUND),
        lambda request: request["messages"][2].get("name") != "read_file",
        "* GenerateContentRequest.contents[2].parts[0].function_response.name: Name cannot be empty.",
        "result-name",
        ("chat",),
    ),
    "a repeated file name": Kind(
        history(user([text("KEEP it"), FILE, FILE])),
        lambda request: len(set(file_names(request))) < len(file_names(request)),
        "Messages can't contain duplicate document names. Rename the document and retry your request.",
        "file-name",
    ),
    "an odd file name": Kind(
        history(user([text("KEEP it"), named("notes_v1.2.pdf")])),
        lambda request: not all(re.fullmatch(r"[a-zA-Z0-9 ()-]+", each) for each in file_names(request)),
        "The document file name can only contain alphanumeric characters, whitespace characters, and hyphens.",
        "file-name",
    ),
    "a missing file name": Kind(
        history(user([text("KEEP it"), named("")])),
        lambda request: not all(file_names(request)),
        "A document needs a name.",
        "file-name",
    ),
    "a reference in a result": Kind(
        history(*ROUND[:2], result("call00001", '{"$ref": "#/KEEP it"}')),
        lambda request: any(each.startswith('{"$ref"') for each in strings(request)),
        "The referenced name `#/x` in function_response.response does not match to a display_name.",
        "interpreted-result",
    ),
    "one long value": Kind(
        history(*ROUND[:2], result("call00001", "KEEP the start. " + "x" * 1_100_000 + "KEEP the end")),
        lambda request: any(len(each) > 1_048_576 for each in strings(request)),
        "Invalid 'messages[2].content': string too long. Expected a string with maximum length 1048576.",
        "oversized-text",
    ),
    "a long system prompt": Kind(
        history(system("KEEP the start. " + "x" * 300_000 + "KEEP the end"), *ROUND),
        lambda request: any(len(each) > 256_000 for each in strings(request)),
        "Invalid 'messages[0].content': string too long. Expected a string with maximum length 256000.",
        "oversized-text",
    ),
    "long instructions": Kind(
        history(*ROUND, instructions="KEEP the start. " + "x" * 300_000 + "KEEP the end"),
        lambda request: len(request["instructions"]) > 256_000,
        "Invalid 'instructions': string too long. Expected a string with maximum length 256000.",
        "oversized-text",
        ("responses",),
    ),
    "a long argument": Kind(
        history(ROUND[0], calls(call("a", json.dumps({"path": "KEEP it", "text": "x" * 300_000}))), result("a")),
        lambda request: any(len(each) > 256_000 for each in strings(request)),
        "Invalid 'input[1].arguments': string too long. Expected a string with maximum length 256000.",
        "oversized-arguments",
    ),
    "a legacy call": Kind(
        lambda _: chat(ROUND[0], *LEGACY, *END),
        lambda request: any(each["role"] == "function" for each in request["messages"]),
        "messages[2].role: unknown variant `function`, expected one of `system`, `user`, `assistant`, `tool`",
        "legacy-call",
        ("chat",),
    ),
    "a custom call": Kind(
        history(
            ROUND[0], calls({"id": "a", "type": "custom", "custom": {"name": "patch", "input": "KEEP it"}}), result("a")
        ),
        lambda request: "custom" in strings(request),
        'Unsupported tool call type: {"type":"custom"}',
        "custom-call",
        ("chat",),
    ),
    "a tool declared again without its type": Kind(
        lambda _: chat(*ROUND, tools=[*TOOLS, {"function": TOOLS[0]["function"]}]),
        lambda request: len(request["tools"]) > 1,
        "Tool names must be unique.",
        "duplicate-tool",
        ("chat",),
    ),
    "a refusal part": Kind(
        lambda _: chat(ROUND[0], assistant([{"type": "refusal", "refusal": "KEEP out"}]), user()),
        lambda request: "refusal" in strings(request),
        "unsupported content[].type",
        "unread-refusal",
        ("chat",),
    ),
    **{
        f"the hint {key}": Kind(
            history(*ROUND, **{key: {"a": "b"}}),
            lambda request, key=key: key in request,
            f"{key}: Extra inputs are not permitted",
            "refused-hint",
        )
        for key in ("context_management", "metadata", "safety_identifier")
    },
}


NEVER_GUESSED = ("a long system prompt", "long instructions", "the hint metadata", "the hint safety_identifier")


def must_survive(request):
    written = json.dumps(request)
    return set(re.findall(r"KEEP[a-z ]+", written)), written.count("AAAA"), set(dict(declared(request)))


@pytest.mark.parametrize("is_bare", [False, True], ids=["its own error", "Bad Request"])
@pytest.mark.parametrize(("name", "api"), [(name, api) for name, kind in KINDS.items() for api in kind.apis])
def test_it_is_edited_and_nothing_else_goes(proxy, upstream, name, api, is_bare):
    kind = KINDS[name]
    request = {**kind.make(api), "model": f"{name} {is_bare}"}
    error = "Bad Request" if is_bare else kind.error
    upstream.handler = lambda sent: sent.refuse(error) if kind.is_refused(sent.json) else sent.reply()

    reply = proxy.insist(request, PATHS[api])

    if is_bare and name in NEVER_GUESSED:
        assert (reply.status_code, all(kind.is_refused(each.json) for each in upstream.requests)) == (400, True)
        return
    assert (reply.status_code, upstream.requests[0].json) == (200, request)
    assert kind.rule in reply.headers["x-chatmend-repairs"]
    assert must_survive(upstream.last.json) == must_survive(request)
    assert is_bare or len(upstream.requests) <= 3


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"tool_choice": "required"}, {"message": "tool_choice 'required' is not supported in thinking mode"}),
        ({"max_output_tokens": 9}, {"message": "Unsupported parameter: max_output_tokens"}),
        ({}, {"message": "'tools' : maximum number of items is 128"}),
        ({}, {"message": "Maximum tools limit reached. 250 tools have been provided but the maximum is 200."}),
        ({}, {"message": "tools[0].function_declarations: At most 512 function declarations can be specified."}),
    ],
)
def test_an_error_about_a_tool_a_forced_choice_or_a_limit_passes_at_once_with_advice(serve, mock, keys, error):
    mock.handler, proxy = lambda sent: sent.reply({"error": error}, 400), serve()
    reply = proxy.chat({**written_in("responses", ROUND), **keys, "metadata": {}}, PATHS["responses"])
    assert (reply.json(), len(mock.requests)) == ({"error": error}, 1)
    assert proxy.logs("not about the history")[0]["advice"]


@pytest.mark.parametrize(
    ("refused", "error"),
    [
        (
            {"type": "namespace", "name": "notes", "tools": [items.FUNCTION]},
            {"message": "Invalid", "param": "tools.1.type"},
        ),
        ({**items.FUNCTION, "name": "a.b"}, {"message": "Invalid 'tools[1].name': string does not match pattern."}),
    ],
)
def test_a_cure_that_changes_the_reply_is_named_in_the_advice(serve, mock, refused, error):
    request = {**written_in("responses", ROUND), "tools": [items.FUNCTION, refused]}
    mock.handler = lambda sent: sent.reply({"error": error}, 400) if refused in sent.json["tools"] else sent.reply()
    proxy = serve()
    assert (proxy.chat(request, PATHS["responses"]).status_code, len(mock.requests)) == (400, 1)
    eventually(lambda: "--mend-replies" in str(proxy.logs("")))
    assert serve(mend_replies=True).chat(request, PATHS["responses"]).status_code == 200


@pytest.mark.parametrize("key", HINTS)
@pytest.mark.parametrize(
    "error", ["Unsupported parameter: {}", "{}: Extra inputs are not permitted", "Field '{}' is not allowed"]
)
def test_each_hint_goes_when_it_is_named(key, error):
    server = Fake(lambda request: key in request and error.format(key))
    server.ask(chat(user(), **{key: "a"}))
    assert server.sent[1:] == [chat(user())]


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("error", ["Bad Request", "The input is too large for this model.", (413, "No.")])
@pytest.mark.parametrize("long", [system("x" * 420_000), user("x" * 420_000)], ids=["system", "user"])
def test_no_guess_shortens_the_users_or_the_systems_text(api, error, long):
    server = Fake(lambda request: len(json.dumps(request)) > 300_000 and error, api=api)
    for turn in range(4):
        assert server.ask(written_in(api, [long, *[assistant(), user()] * turn])).status != 200
        assert all("x" * 420_000 in json.dumps(each) for each in server.sent)


@pytest.mark.parametrize("api", PATHS)
def test_a_result_is_guessed_to_be_too_long_once_the_agent_is_stuck(api):
    server = Fake(lambda request: max(map(len, strings(request))) > 500_000 and "Bad Request", api=api)
    request = written_in(api, [user("x" * 300_000), calls(), result(content="y" * 600_000)])
    assert [server.ask(request).status for _ in range(2)] == [400, 200]
    sent = json.dumps(server.sent[-1])
    assert (sent.count("characters were left out"), "x" * 300_000 in sent) == (1, True)


@pytest.mark.parametrize("api", PATHS)
def test_nothing_is_shortened_when_the_whole_request_is_called_too_large(api):
    server = Fake(lambda _: "Request Entity Too Large", api=api)
    server.ask(request := written_in(api, [user("x" * 300_000)]))
    assert server.sent == [request]


@pytest.mark.parametrize(
    ("api", "other"), [("messages", {"type": "web_search_20250305"}), ("responses", {"type": "custom"})]
)
def test_two_kinds_of_tool_with_one_name_both_stay(serve, mock, api, other):
    mock.handler, proxy = lambda sent: sent.refuse("tools: Tool names must be unique."), serve()
    request = written_in(api, ROUND)
    request["tools"] = [*request["tools"], {**other, "name": "read_file"}]
    assert (proxy.chat(request, PATHS[api]).status_code, len(mock.requests)) == (400, 1)
    eventually(lambda: "two tools have one name" in str(proxy.logs("")))


def test_a_flattened_choice_still_says_what_each_branch_needs_and_does():
    def branch(action, about, *needs):
        properties = {"action": {"const": action}, **{name: {"type": "string"} for name in needs}}
        return {"description": about, "properties": properties, "required": [*properties]}

    schema = {"description": "A note.", "oneOf": [{"$ref": "#/$defs/Delete"}, branch("list", "Lists them.")]}
    request = with_tool(schema={**schema, "$defs": {"Delete": branch("delete", "Deletes it", "id")}})("chat")
    server = Fake(lambda sent: "oneOf" in json.dumps(sent) and KINDS["oneOf at the top"].error)
    server.ask(request)
    flat = declared(server.sent[-1])[1][1]
    assert (flat["required"], flat["description"]) == (
        ["action"],
        'A note. Give (action="delete", id) or (action="list"). '
        'With (action="delete", id): Deletes it. With (action="list"): Lists them.',
    )


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize(
    ("quoted", "is_cured"),
    [('It says "' + "a" * 9000, True), ("<tool_call>{", False), ('It says "\ufffd', False)],
    ids=["the prefill", "the answer", "broken bytes"],
)
def test_a_retry_is_cured_only_if_the_parser_twice_gave_up_at_the_prefill(api, quoted, is_cured):
    error = 500, f"Failed to parse input at pos 34: {quoted}"
    server = Fake(lambda request: None if "Continue." in str(request) else error, "llama-server", api=api)
    request, sent = written_in(api, [user(), assistant('It says "')]), []
    for _ in range(4):
        server.ask(request)
        sent.append(["Continue." in str(each) for each in server.sent])
    assert sent == [[False], [False], [is_cured], [is_cured]]
    server.ask(other := written_in(api, [user("Another conversation"), assistant("It says")]))
    assert server.sent == [other]
