"""Things that some server refuses. Each says whether a request has that fault, and shares no code with the rules."""

import base64
import json
import re
from itertools import pairwise

from tests.support.judge import parts_of


def _parts(request, role=None):
    return [part for m in request["messages"] if role in (None, m["role"]) for part in parts_of(m)]


def _calls(request):
    return [each for message in request["messages"] for each in message.get("tool_calls", ())]


def _callers(request):
    return [message for message in request["messages"] if message.get("tool_calls")]


def _roots(request):
    return [tool["function"]["parameters"] for tool in request.get("tools", ())]


def _nodes(value):
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _nodes(child)


def _roles(request):
    return [message["role"] for message in request["messages"]]


def images(request):
    return [part["image_url"]["url"] for part in _parts(request) if part["type"] == "image_url"]


def mentions(words):
    return lambda request: words in json.dumps(request)


def any_image(request):
    return bool(images(request))


def over_twenty_images(request):
    return len(images(request)) > 20


def image_in_result(request):
    return any(part["type"] == "image_url" for part in _parts(request, "tool"))


def wrong_media_type(request):
    return any(
        "png" not in url[:15] and base64.b64decode(url.partition(",")[2])[1:4] == b"PNG" for url in images(request)
    )


def broken_image(request):
    return any(base64.b64decode(url.partition(",")[2])[1:4] != b"PNG" for url in images(request))


def file_part(request):
    return any(part["type"] == "file" for part in _parts(request))


def thinking_part(request):
    return any(part["type"] == "thinking" for part in _parts(request))


def text_as_list(request):
    lists = [m["content"] for m in request["messages"] if isinstance(m["content"], list)]
    return any(all(part["type"] == "text" for part in parts) for parts in lists)


def text_and_reasoning(request):
    return any(m["content"] and m.get("reasoning_content") for m in _callers(request))


def encrypted_without_data(request):
    return any(node.get("type") == "reasoning.encrypted" and "data" not in node for node in _nodes(request))


def no_properties(request):
    return any("properties" not in root for root in _roots(request))


def no_root_type(request):
    return any(root.get("type") != "object" for root in _roots(request))


def no_items(request):
    return any(node.get("type") == "array" and "items" not in node for node in _nodes(_roots(request)))


def unanchored_pattern(request):
    return any(not re.fullmatch(r"\^.*\$", node.get("pattern", "^$")) for node in _nodes(_roots(request)))


def any_format(request):
    return any("format" in node for node in _nodes(_roots(request)))


def ref_with_siblings(request):
    return any("$ref" in node and len(node) > 1 for node in _nodes(_roots(request)))


def late_system(request):
    return "system" in _roles(request)[1:]


def developer(request):
    return "developer" in _roles(request)


def no_user(request):
    return "user" not in _roles(request)


def opens_without_user(request):
    return next(role for role in _roles(request) if role not in ("system", "developer")) != "user"


def prefill(request):
    return _roles(request)[-1] == "assistant"


def out_of_turn(request):
    return any(pair in (("user", "user"), ("tool", "user")) for pair in pairwise(_roles(request)))


def parallel_calls(request):
    return any(message["tool_calls"][1:] for message in _callers(request))


def id_not_nine(request):
    return any(not re.fullmatch(r"[A-Za-z0-9]{9}", each["id"]) for each in _calls(request))


def odd_name(request):
    return any(not re.fullmatch(r"[\w-]+", each["function"]["name"]) for each in _calls(request))


def null_content(request):
    return any(message["content"] is None for message in _callers(request))


def no_reasoning(request):
    return any(not message.get("reasoning_content") for message in _callers(request))


def no_signature(request):
    return any("extra_content" not in message["tool_calls"][0] for message in _callers(request))


def any_reasoning(request):
    return any("reasoning_content" in message for message in request["messages"])


def extra_key(request):
    return any("timestamp" in message for message in request["messages"])
