"""Against the real Ollama. The model is a toy; the parsers of all three APIs are real."""

import json
import re

import httpx
import pytest

from tests.support import items
from tests.support.llama import damaged_histories, damaged_items
from tests.support.marked import PATHS, SHAPES, marked_requests, written_in
from tests.support.messages import assistant, chat, tool, user
from tests.support.ollama import ollama


@pytest.fixture(scope="module")
def url(tool, tmp_path_factory):
    tool("ollama")
    with ollama(tmp_path_factory.mktemp("ollama")) as started:
        yield started


def post(url, api, request):
    return httpx.post(url + PATHS[api], content=json.dumps(request), trust_env=False, timeout=120)


@pytest.mark.parametrize("profile", ["ollama", "generic"])
@pytest.mark.parametrize("api", PATHS)
def test_every_damaged_history_is_accepted(serve, url, api, profile):
    histories, proxy = damaged_histories() if api == "chat" else damaged_items(api), serve(url, profile=profile)
    assert any(post(url, api, each).status_code != 200 for each in histories.values())
    replies = {name: proxy.chat(request, PATHS[api]) for name, request in histories.items()}
    assert {name: reply.text[:300] for name, reply in replies.items() if reply.status_code != 200} == {}


def test_a_boolean_schema_is_cured(serve, url):
    request = chat(user(), tools=[tool("keep", anything=True)])
    assert post(url, "chat", request).status_code == 400
    assert serve(url).chat(request).headers["x-chatmend-repairs"] == "incomplete-schema=1"


def test_the_model_is_told_of_a_pdf_that_it_would_not_get(serve, url):
    with_pdf = written_in("messages", SHAPES["a PDF in a user's turn"])
    without = items.messages(user("MARKquestion"), assistant("MARKanswer"), user("MARKlast"))
    through = serve(url).url
    plain, direct, proxied = (
        post(to, "messages", request).json()["usage"]["input_tokens"]
        for to, request in ((url, without), (url, with_pdf), (through, with_pdf))
    )
    assert plain == direct < proxied


@pytest.mark.parametrize(
    ("api", "name", "is_read"),
    [
        ("chat", "a legacy call", False),
        ("messages", "a compaction", False),
        ("messages", "a server tool", True),
    ],
)
def test_only_what_it_would_leave_out_is_rewritten(serve, url, api, name, is_read):
    def size(to, request):
        usage = post(to, api, {**request, "model": "m"}).json()["usage"]
        return usage.get("input_tokens") or usage["prompt_tokens"]

    request, through = marked_requests(api)[name], serve(url).url
    longer = json.loads(re.sub("MARK(arguments|summary|found)", r"\g<0>" * 9, json.dumps(request)))
    assert (size(url, longer) > size(url, request), size(through, longer) > size(through, request)) == (is_read, True)
    assert (size(url, request) == size(through, request)) == is_read
