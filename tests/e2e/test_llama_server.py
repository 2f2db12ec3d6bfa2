"""Against the real llama-server. The model is a toy; the request parser and the templates are real."""

import itertools
import json

import httpx
import pytest

from benchmarks import prompt_cache
from tests.support.llama import JUDGING_PATHS, STOP_AT_ONCE, TEMPLATES, damaged_histories, damaged_items, llama_server
from tests.support.marked import PATHS, UNPARSED, unread, written_in
from tests.support.messages import (
    FILE,
    assistant,
    call,
    calls,
    chat,
    cut_off,
    looping,
    png,
    result,
    system,
    text,
    tool,
    user,
)
from tests.support.running import CHAT, free_port

QWEN = TEMPLATES / "qwen3_6.jinja"
NEMO = TEMPLATES / "llama.cpp/mistralai-Mistral-Nemo-Instruct-2407.jinja"
R7B, FUNCTIONARY = "CohereForAI-c4ai-command-r7b-12-2024-tool_use", "meetkai-functionary-medium-v3.1"
OTHERS = [
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "meta-llama-Llama-3.1-8B-Instruct",
    "openai-gpt-oss-120b",
    "deepseek-ai-DeepSeek-V4",
]


@pytest.fixture(autouse=True)
def _installed(request):
    request.getfixturevalue("tool")("llama-server")


def post(url, request):
    return httpx.post(url, content=json.dumps(request), trust_env=False, timeout=60)


@pytest.mark.parametrize("stream", [False, True])
def test_refused_directly_and_accepted_through_the_proxy(serve, stream):
    with llama_server(QWEN) as url:
        proxy = serve(url)
        requests = [make(stream=stream, **STOP_AT_ONCE) for make in (cut_off, looping)]
        assert [post(url + CHAT, request).status_code for request in requests] == [500, 400]
        assert [proxy.chat(request).status_code for request in requests * 10] == [200] * 20
        assert proxy.client.get("/_chatmend/status.json").json()["upstreams"][0]["profile"] == "llama-server (auto)"


def test_the_rendered_prompt_has_no_empty_turn(serve, mock):
    serve().chat(looping())
    with llama_server(QWEN, "--no-prefill-assistant") as url:
        direct, repaired = (
            post(url + "/apply-template", each).json()["prompt"] for each in (looping(), mock.last.json)
        )
    empty_turn = "<|im_start|>assistant\n<think>\n\n</think>\n\n<|im_end|>"
    assert (direct.count(empty_turn), repaired.count(empty_turn)) == (12, 0)
    assert "a.txt" in repaired


@pytest.mark.parametrize("api", JUDGING_PATHS)
@pytest.mark.parametrize(
    "template", [QWEN, NEMO, *(TEMPLATES / f"llama.cpp/{name}.jinja" for name in OTHERS)], ids=lambda path: path.stem
)
def test_every_damaged_history_is_accepted_with_only_a_url(serve, template, api):
    histories = damaged_histories() if api == "chat" else damaged_items(api)
    with llama_server(template) as url:
        proxy = serve(url)
        replies = {name: proxy.chat(request, JUDGING_PATHS[api]) for name, request in histories.items()}
    assert {name: reply.text[:300] for name, reply in replies.items() if reply.status_code != 200} == {}


def test_probes_forestall_an_error_that_names_no_cause(serve, tmp_path):
    coy = tmp_path / "coy.jinja"
    coy.write_text(
        "{% for m in messages %}{% if m.role == 'system' and not loop.first %}{{ raise_exception('No.') }}{% endif %}"
        "<{{ m.role }}>{{ m.content }}{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    request = {"model": "m", "messages": [user(), system(), user()], **STOP_AT_ONCE}
    with llama_server(coy, "--api-key", "k") as url:
        proxy = serve(url)
        replies = [proxy.chat(request, headers={"authorization": "Bearer k"}) for _ in range(2)]
    assert [reply.headers["x-chatmend-repairs"] for reply in replies] == ["late-system=1"] * 2
    assert (proxy.metric("upstream_responses_total", status="200"), proxy.metric("upstream_responses_total")) == (2, 2)


def test_the_server_changes_its_model(serve):
    port = free_port()
    proxy = serve(f"http://127.0.0.1:{port}")
    request = chat(user(), calls(call("a"), call("b")), result("a"), result("b"), **STOP_AT_ONCE)
    last_repairs = []
    for template in (NEMO, TEMPLATES / f"llama.cpp/{OTHERS[1]}.jinja", QWEN):
        with llama_server(template, "--alias", template.stem, port=port):
            replies = [proxy.chat(request) for _ in range(3)]
        assert [reply.status_code for reply in replies] == [200] * 3
        last_repairs.append(replies[-1].headers.get("x-chatmend-repairs"))
    assert last_repairs == ["call-id-format=2", "parallel-calls=1", None]


BEYOND_MESSAGES = {
    "an old image": chat(user([text("a"), png()]), assistant(), user()),
    "a file part": chat(user([text("a"), FILE]), assistant(), user()),
    "a thinking part": chat(user(), assistant([{"type": "thinking", "thinking": "hm"}, text("ok")]), user()),
    "a pattern": chat(user(), tools=[tool("f", q={"type": "object", "properties": {"w": {"pattern": "[a-z]+"}}})]),
    "a null description": chat(user(), tools=[{"type": "function", "function": {"name": "f", "description": None}}]),
}


@pytest.mark.parametrize("template", [QWEN, NEMO, TEMPLATES / f"llama.cpp/{OTHERS[2]}.jinja"], ids=lambda p: p.stem)
def test_media_parts_and_schemas_are_cured_with_only_a_url(serve, template):
    cases = list(BEYOND_MESSAGES.values())
    all_at_once = chat(
        *(m for each in cases[:3] for m in each["messages"]), tools=cases[3]["tools"] + cases[4]["tools"]
    )
    with llama_server(template) as url:
        for name, case in {**BEYOND_MESSAGES, "all at once": all_at_once}.items():
            request, proxy = {**case, **STOP_AT_ONCE}, serve(url)
            assert post(url + CHAT, request).status_code in (400, 500), name
            assert proxy.chat(request).status_code == 200, name
            following = {**request, "messages": [*request["messages"], assistant(), user()]}
            for _ in range(4):  # Checks first show that each removed part has to stay out.
                attempts = proxy.metric("upstream_responses_total")
                assert proxy.chat(following).status_code == 200
            assert proxy.metric("upstream_responses_total") == attempts + 1, name


def test_a_guess_is_judged_by_rendering_so_that_an_unknown_500_is_never_resent(serve):
    request = chat(user(), tools=[tool("f", q={"type": "array"})], **STOP_AT_ONCE)
    with llama_server(TEMPLATES / f"llama.cpp/{OTHERS[2]}.jinja") as url:
        proxy = serve(url)
        assert proxy.chat(request).headers["x-chatmend-repairs"] == "incomplete-schema=1"
    assert [proxy.metric("upstream_responses_total", status=status) for status in ("500", "200")] == [1, 1]


def test_an_overflow_and_the_users_new_image_are_theirs_to_see(serve):
    with llama_server(QWEN) as url:
        proxy = serve(url)
        for request in (chat(user("a b " * 40_000), calls(), result()), chat(user([text("a"), png()]))):
            direct, proxied = (each.json()["error"] for each in (post(url + CHAT, request), proxy.chat(request)))
            assert (direct["message"] in proxied["message"], direct["type"]) == (True, proxied["type"])
    assert (proxy.metric("upstream_responses_total"), proxy.metric("unrelated_refusals_total", kind="overflow")) == (
        2,
        1,
    )


@pytest.mark.parametrize(
    "name",
    [
        *("openai-gpt-oss-120b", "Qwen3.5-4B", "Qwen3-ASR", "GigaChat3-10B-A1.8B", "meta-llama-Llama-3.1-8B-Instruct"),
        *("llama-cpp-deepseek-r1", "upstage-Solar-Open-100B", R7B, FUNCTIONARY),
        *(NEMO.stem, "google-gemma-4-31B-it", "microsoft-Phi-3.5-mini-instruct"),
    ],
)
def test_what_a_template_would_leave_out_reaches_the_prompt(serve, name):
    with llama_server(TEMPLATES / f"llama.cpp/{name}.jinja", UNPARSED) as url:
        proxy = serve(url)
        for api in JUDGING_PATHS:
            direct, proxied = (unread(each, url, api) for each in (url, proxy.url))
            assert (bool(direct), proxied) == (True, {}), api
    assert proxy.logs("leaves messages out") == []


def test_the_user_is_told_of_what_cannot_reach_the_prompt(serve, tmp_path):
    forgetful = tmp_path / "forgetful.jinja"
    forgetful.write_text("<user>{{ messages[-1].content }}{% if add_generation_prompt %}<assistant>{% endif %}")
    with llama_server(forgetful, UNPARSED) as url:
        proxy = serve(url)
        assert proxy.chat(chat(user(), assistant(), user(), **STOP_AT_ONCE)).status_code == 200
    (told,) = proxy.logs("leaves messages out")
    assert "In the chat API" in told["advice"]
    assert proxy.client.get("/_chatmend/status.json").json()["upstreams"][0]["advice"] == told["advice"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])  # in Messages the toy cannot be stopped, so it never parses
def test_a_prefill_that_the_servers_parser_cannot_take_fails_only_twice(serve, api, stream):
    request = {**written_in(api, [user(), assistant('It says "')]), **STOP_AT_ONCE, "stream": stream}
    with llama_server(TEMPLATES / "llama.cpp/Cohere2MoE.jinja") as url:
        proxy = serve(url)
        direct = [post(url + PATHS[api], request) for _ in range(2)]
        replies = [proxy.chat(request, PATHS[api]) for _ in range(4)]
    assert ["Failed to parse input" in each.text for each in direct + replies] == [True] * 4 + [False] * 2
    assert proxy.metric("upstream_responses_total") == 4


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_text_beside_a_call_is_still_read_once_an_answer_has_followed(serve, api):
    history = written_in(api, [user(), calls(content="MARKbeside"), result(), assistant(), user()])
    with llama_server(TEMPLATES / "llama.cpp/openai-gpt-oss-120b.jinja", UNPARSED) as url:
        prompts = []
        for each in (url, serve(url).url):
            post(each + PATHS[api], {**history, **STOP_AT_ONCE})
            prompts.append(httpx.get(f"{url}/slots", trust_env=False).json()[0]["prompt"])
    assert ["MARKbeside" in each for each in prompts] == [False, True]


def test_even_the_first_request_under_a_bare_url_loses_nothing(serve):
    with llama_server(TEMPLATES / "llama.cpp/openai-gpt-oss-120b.jinja") as url:
        serve(url).chat(chat(system("MARKone"), system("MARKtwo"), user(), **STOP_AT_ONCE))
        assert "MARKtwo" in httpx.get(f"{url}/slots", trust_env=False).json()[0]["prompt"]


@pytest.mark.parametrize("api", JUDGING_PATHS)
def test_no_repair_makes_the_server_read_earlier_turns_again(api):
    def read_again(counts):
        """In Responses, a call without a result and the next call look like parallel ones, which costs that turn."""
        return [whole - cached > 300 for (_, whole), (cached, _) in itertools.pairwise(counts)]

    direct, healthy, damaged = prompt_cache.runs(QWEN.name, api)
    # The first request finds the tools of the run before it in the cache, so only its size is compared.
    assert (healthy[0][1], healthy[1:]) == (direct[0][1], direct[1:])
    assert read_again(damaged) == read_again(direct) == [turn == 12 for turn in range(15)]  # where the user speaks
