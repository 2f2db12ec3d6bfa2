"""The status page in headless Chromium."""

import contextlib
import hashlib
import json
import re
import subprocess
import sys
import threading

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from proxy import running
from proxy.telemetry import conversations
from tests.support.limits import limited_to
from tests.support.llama import STOP_AT_ONCE, TEMPLATES, llama_server
from tests.support.messages import CUT, assistant, call, calls, chat, empty, looping, png, result, system, user
from tests.support.mock import event
from tests.support.replies import Said, saying, spelt
from tests.support.running import clean_environment, free_port, raw_request

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '<img src=x onerror="document.title=1"><b>'


@pytest.fixture(scope="module")
def browser(tool):
    executable = tool("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable, args=QUIET) as started:
        yield started


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 360, "height": 700}) as context:
        context.set_default_timeout(15_000)
        expect.set_options(timeout=15_000)
        yield context.new_page()


def ask(proxy, request, session, **headers):
    with contextlib.suppress(httpx.TransportError):
        proxy.chat(request, headers={"x-session-id": shown_as(session), **headers})


def shown_as(session):
    """The page shows a name only if it is a digest already."""
    return hashlib.sha256(session.encode()).hexdigest()[:12]


def cards(page, proxy):
    page.goto(proxy.url + "/_chatmend/")
    return page.locator(".conversation")


def harmless():
    return chat(user(), calls(call(arguments="")), result())


def test_the_page_starts_empty_refreshes_itself_and_keeps_markup_as_text(serve, mock, page):
    proxy, problems, fetched = serve(), [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(proxy.url + "/_chatmend")
    expect(page.locator("#empty")).to_contain_text(f"{proxy.url}/v1")

    proxy.chat(looping())
    mock.handler = lambda r: r.reply() if b"reasoning_content" in r.body else r.refuse("reasoning_content is missing")
    proxy.chat(chat(user("my secret"), calls(call(arguments=CUT, name=MARKUP)), result(), model=MARKUP * 3))

    expect(page.locator(".conversation")).to_have_count(2)
    expect(page.locator("#empty")).to_be_hidden()
    expect(page.locator(".conversation", has_text="empty turns").locator(".turn.damaged")).to_have_count(12)
    expect(page.locator(".conversation").last).to_contain_text(f"Tool: {MARKUP}")
    expect(page.locator("#learned")).to_contain_text(MARKUP)
    expect(page.locator("#rules")).to_contain_text("An assistant message is empty.")
    assert (page.locator("img, b").count(), page.title(), problems) == (0, "chatmend", [])
    assert "my secret" not in page.content()
    assert all(url.startswith(proxy.url) for url in fetched)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_lossy_repair_and_an_overflow_are_named(serve, mock, page):
    proxy = serve()
    mock.handler = lambda request: request.refuse("No.") if b"image_url" in request.body else request.reply()
    proxy.insist(chat(user([png()]), assistant(), user()))
    mock.handler = lambda request: request.refuse("The prompt is too long")
    proxy.chat(chat(user("other")))
    page.goto(proxy.url + "/_chatmend/")
    expect(page.locator(".conversation").first).to_contain_text("The conversation is too long for the model.")
    expect(page.locator(".conversation").last).to_contain_text("Lossy: it can leave out")
    expect(page.locator(".cures")).to_contain_text(re.compile("no known reason, .* after a guess: .*unsupported-media"))


def test_a_trimmed_conversations_card_says_how_much_was_left_out(serve, mock, page):
    proxy, mock.handler = serve(), limited_to(1500)
    turns = [each for n in "abcd" for each in (calls(call(n)), result(n, "word " * 400))]
    proxy.insist(chat(user(), *turns))
    card = cards(page, proxy)
    expect(card.locator(".repairs")).to_contain_text("3 tool outputs or images were left out to fit the context.")
    expect(card.locator(".left-out")).to_contain_text("6,000 characters did not reach the model.")


def test_a_card_says_what_was_done_and_where_without_a_tooltip(serve, page):
    proxy = serve()
    ask(proxy, chat(*looping()["messages"], user(), calls(call("c2", CUT)), result("c2")), "s")
    card = cards(page, proxy)
    expect(card.locator("h3")).to_have_text("Repaired")
    expect(card.locator("li").first).to_contain_text("12 empty turns were dropped. Messages 3\u201314.")
    expect(card.locator("li").last).to_contain_text("1 call with broken arguments was given")
    expect(card.locator("li").last).to_contain_text("Message 16. Tool: read_file.")
    expect(card.locator(".damaged small")).to_have_text([*map(str, range(3, 15)), "16"])


def test_no_damaged_turn_is_drawn_as_healthy_however_many_there_are(serve, page):
    proxy = serve()
    ask(proxy, chat(*[user(), empty()] * 1200, user()), "long")
    ask(proxy, chat(user(), empty(), user(), calls(*(call(f"c{n}") for n in range(150))), user()), "crowded")
    crowded, long = (
        cards(page, proxy).filter(has_text=f"conversation {shown_as(name)}") for name in ("crowded", "long")
    )
    expect(crowded.locator(".turn.damaged small")).to_have_text(["1", "3"])
    expect(long).to_contain_text("1,200 empty turns were dropped")
    expect(long.locator(".turn:not(.damaged) > span", has_text="a")).to_have_count(0)
    expect(long.locator(".gap.bad")).to_contain_text(f"{1200 - long.locator('.turn.damaged').count()} of them damaged")


def cut_stream(request):
    request.start()
    request.chunk(event({"content": "hal"}))
    request.close()


TROUBLES = {
    "key": (lambda r: r.refuse("Nope", 401), "does not accept the API key", "status 401"),
    "quota": (lambda r: r.refuse("Nope", 429), "rate limit or a quota", "status 429"),
    "failure": (lambda r: r.refuse("Nope", 500), "failed to carry out", "status 500"),
    "path": (lambda r: r.refuse("Nope", 404), "does not serve this path", "has the chat API"),
    "unknown": (lambda r: r.refuse("Nope"), "does not recognise its error", "--capture DIR"),
    "cut": (cut_stream, "cut its reply short", "server's log"),
    "late": (lambda r: r.stream(b'data: {"error": {"message": "Nope"}}\n\n'), "error in place of a reply", "Try again"),
}


def test_each_kind_of_trouble_has_a_card_with_its_reason_id_and_next_step(serve, mock, page):
    proxy = serve()
    for name, (mock.handler, *_) in TROUBLES.items():
        ask(proxy, chat(user()), name, **{"x-request-id": f"id-{name}"})
    ask(proxy, looping(25), "loop", **{"x-request-id": "id-loop"})
    shown = cards(page, proxy)
    for name, (_, *words) in {**TROUBLES, "loop": (None, "the agent is in a loop", "new user message")}.items():
        for each in ("Needs attention", "Next step: ", f"request id id-{name}", *words):
            expect(shown.filter(has_text=f"conversation {shown_as(name)}")).to_contain_text(each)
    expect(page.locator("#totals")).to_have_text("8 requests: 8 failed")
    expect(page.locator("#empty")).to_be_hidden()
    assert "Nope" not in page.content()

    mock.reset()
    ask(proxy, chat(user()), "key")
    expect(shown.last).to_contain_text("Working again")
    expect(shown.last).to_contain_text("Earlier: The upstream does not accept the API key")


def test_side_requests_neither_end_trouble_nor_make_any(serve, mock, page):
    proxy, counting = serve(), "/v1/messages/count_tokens"
    mock.handler = lambda request: request.refuse("Nope") if b"tools" in request.body else request.reply()
    for request in (chat(user()), {"model": "m", "messages": [user("Give it a title")]}):
        ask(proxy, request, "stuck")
    mock.reset()
    proxy.chat(chat(user()), counting, headers={"x-session-id": "stuck"})
    mock.handler = lambda request: request.refuse("Nope", 404)
    proxy.chat(chat(user()), counting, headers={"x-session-id": "fine"})
    expect(cards(page, proxy).locator("h3")).to_have_text(["Needs attention"])
    expect(page.locator("#totals")).to_have_text("4 requests: 1 failed · 1 healthy · 2 on other paths")


def test_replies_that_are_cut_again_and_again_are_counted(serve, mock, page):
    proxy, mock.handler = serve(), cut_stream
    for _ in range(3):
        ask(proxy, chat(user()), "s")
    expect(cards(page, proxy)).to_contain_text("3 times in a row")


def test_an_unreachable_upstream(serve, page):
    proxy = serve(f"http://127.0.0.1:{free_port()}")
    for _ in range(3):
        ask(proxy, chat(user()), "s")
    for words in ("cannot be reached: connection refused", "Check that the server is running", "3 times in a row"):
        expect(cards(page, proxy)).to_contain_text(words)


def test_the_real_llama_servers_refusals(serve, page, tool):
    tool("llama-server")
    with llama_server(TEMPLATES / "llama.cpp/Qwen3.5-4B.jinja", "-c", "512") as url:
        proxy = serve(url, rules={"missing-user": False}, watch_replies=False)  # The toy model says nothing.
        ask(proxy, {"messages": [user(), assistant(), system(), user()], "stop": ["x"], **STOP_AT_ONCE}, "cured")
        ask(proxy, {"messages": [user("word " * 2000)], **STOP_AT_ONCE}, "long")
        ask(proxy, {"messages": [system()], **STOP_AT_ONCE}, "template")
        ask(proxy, {"messages": [user([png()])], **STOP_AT_ONCE}, "image")
    shown = cards(page, proxy)
    expect(shown).to_contain_text(
        ["an image or another", "chat template", "too long for the model", "A cure, late-system"]
    )
    expect(shown.last).to_contain_text("1 later system message was sent as user text. Message 2.")
    expect(page.locator("#totals")).to_have_text("4 requests: 3 failed · 1 repaired")


def test_a_conversation_has_one_card_and_trouble_comes_first(serve, mock, page):
    proxy = serve()
    mock.handler = lambda request: request.refuse("Nope", 401)
    ask(proxy, chat(user()), "stuck")
    mock.reset()
    ask(proxy, looping(2), "damaged")
    ask(proxy, harmless(), "damaged")
    for number in range(80):
        ask(proxy, harmless(), "busy" if number % 2 else f"other {number}")
    shown = cards(page, proxy)
    expect(shown.locator("h3")).to_have_text(["Needs attention", *["Adapted to the provider"] * 21])
    expect(shown.nth(1).locator(".earlier")).to_contain_text("2 empty turns were dropped")
    expect(page.locator("#left-out")).to_have_text("21 older conversations that had no damage are not shown.")
    expect(shown.filter(has_text=shown_as("busy"))).to_have_count(1)


@pytest.mark.parametrize("selecting", [False, True])
def test_an_update_keeps_the_selection_and_the_readers_place(serve, mock, page, selecting):
    proxy = serve()
    for number in range(12):
        ask(proxy, looping(2), f"s{number}.")
    read = cards(page, proxy).filter(has_text=shown_as("s5."))
    read.evaluate("card => { card.scrollIntoView(); scrollBy(0, -60) }")  # the card above it is in view too
    if selecting:
        read.locator("li").evaluate("line => getSelection().selectAllChildren(line)")

    def seen():
        return page.evaluate("getSelection().toString()"), read.bounding_box()["y"]

    before = seen()
    mock.handler = lambda request: request.refuse("Nope", 401)
    for name in ("s5." if selecting else "s6.", "new", "s1."):
        ask(proxy, looping(2), name)
    expect(page.locator("#totals")).to_contain_text("15 requests")
    assert (seen(), bool(before[0])) == ((before[0], pytest.approx(before[1], abs=1)), selecting)
    expect(read.locator("h3")).to_have_text("Needs attention" if selecting else "Repaired")
    expect(page.locator("h3.bad")).to_have_count(3)


def test_lost_contact_stays_in_view_and_is_told_from_a_missing_token(serve, page):
    proxy = serve()
    for number in range(12):
        ask(proxy, looping(2), str(number))
    cards(page, proxy).last.scroll_into_view_if_needed()
    proxy.process.terminate()
    notice = page.locator("#notice")
    expect(notice).to_contain_text("does not answer")
    expect(notice).to_be_in_viewport()
    serve(port=proxy.port, client_token="t0ken")
    expect(notice).to_contain_text("give the token as the password")


def test_observe_mode_claims_no_repair(serve, page):
    proxy = serve(mode="observe")
    ask(proxy, looping(2), "s")
    expect(cards(page, proxy)).to_contain_text("2 empty turns would be dropped")
    assert "repair" not in page.locator("body").inner_text().lower()


@pytest.mark.parametrize(
    ("settings", "advice", "header"),
    [({}, "x-chatmend-token", "x-chatmend-token"), ({"api_key_env": "KEY"}, "as its API key", "x-api-key")],
)
def test_with_a_client_token_the_advice_works(serve, page, settings, advice, header):
    proxy = serve(client_token="t0ken", env={"KEY": "made-up"}, **settings)
    assert "give it as the password" in proxy.client.get("/_chatmend/").text
    page.goto(proxy.url.replace("://", "://me:t0ken@") + "/_chatmend/")
    expect(page.locator("#connect")).to_contain_text(advice)
    assert proxy.chat(chat(user()), headers={header: "t0ken"}).status_code == 200
    assert "t0ken" not in page.content()


def test_a_browsers_own_requests_stay_here(serve, mock, page):
    proxy = serve()
    for path in ("/_chatmend/", "/_chatmend/status.json", "/healthz"):
        page.goto(proxy.url + path)
        page.wait_for_load_state("networkidle")
        assert proxy.client.get("/favicon.ico", headers={"referer": page.url}).status_code == 204
    assert (mock.requests, proxy.metric("requests_total")) == ([], 0)
    proxy.client.get("/favicon.ico", headers={"referer": proxy.url + "/"})
    assert mock.last.target == "/favicon.ico"


def test_each_of_the_demos_requests_has_a_card(page):
    command = [sys.executable, "-u", "-m", "proxy", "demo", "--keep-running"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=clean_environment()) as demo:
        try:
            page.goto(next(found[0] for line in demo.stdout if (found := re.search(r"http\S+/_chatmend/", line))))
            expect(page.locator("#totals")).to_contain_text("6 requests")
            expect(page.locator(".conversation h3")).to_have_count(6)
            expect(page.locator("#conversations")).to_contain_text("The reply was mended: The model wrote a call")
        finally:
            demo.kill()


def with_image(turns):
    return chat(user([png()]), *[assistant(), user()] * turns)


def refusing_images(request):
    return request.refuse("No.") if b"image_url" in request.body else request.reply()


def test_a_guess_is_shown_as_one_with_its_loss_until_it_is_forgotten(serve, mock, page):
    proxy, mock.handler = serve(), refusing_images
    ask(proxy, with_image(1), "s")
    card = cards(page, proxy)
    expect(card).to_contain_text("Tell the agent to go on")
    ask(proxy, with_image(1), "s")
    expect(card.locator(".in-force")).to_contain_text("A guess, unsupported-media, applies only if this conversation")
    for turns in (2, 3):  # The checks take these turns.
        ask(proxy, with_image(turns), "s")
    expect(card.locator(".in-force")).to_contain_text("in this conversation. What it loses: attachments are replaced")
    expect(page.locator("#learned")).to_contain_text("unsupported-media in 1 conversation, as a guess in 1")

    card.get_by_role("button", name="Forget unsupported-media").click()
    expect(card.locator(".repairs")).to_contain_text("This cure has been forgotten since.")
    expect(page.locator("#learning")).to_be_hidden()
    assert not re.search("Lossy|loses", card.inner_text())
    mock.reset()
    ask(proxy, with_image(4), "s")
    assert b"image_url" in mock.last.body
    expect(card.locator("h3")).to_have_text("Working again")
    expect(card.locator(".earlier")).to_contain_text("1 attachment was replaced by a note.")


def test_what_a_store_holds_is_shown_after_a_restart_and_can_be_forgotten(serve, mock, page, tmp_path):
    def picky(request):
        is_known = b"tools" in request.body and b"reasoning_content" not in request.body
        return request.refuse("reasoning_content is missing") if is_known else refusing_images(request)

    first, mock.handler = serve(store=tmp_path / "store.db"), picky
    ask(first, chat(user(), calls(), result(), model="thinker"), "known")
    for turns in (1, 1, 2):
        ask(first, {"model": "blind", "messages": with_image(turns)["messages"]}, "guessed")
    expect(cards(page, first).locator(".in-force")).to_contain_text(
        ["A guess", "A cure, missing-reasoning, applies in"]
    )
    first.process.terminate()
    first.process.wait(10)

    cards(page, serve(store=tmp_path / "store.db"))
    expect(page.locator("#learned li")).to_contain_text(["as a guess in 1", "shared among conversations"])
    page.get_by_role("button", name="Forget all for blind").click()
    expect(page.locator("#learned strong")).to_have_text(["thinker"])


def test_a_corrected_model_ends_the_trouble_and_a_title_changes_nothing(serve, mock, page):
    proxy = serve()
    mock.handler = lambda r: r.reply() if r.json["model"] == "right" else r.refuse("unknown model", 404)
    for model in ("wrnog", "right"):
        ask(proxy, chat(user(), empty(), user(), model=model), "s")
    ask(proxy, {"model": "small", "messages": [system(), user("Give it a title"), user()]}, "s")
    side, main = cards(page, proxy).first, page.locator(".conversation").last
    expect(main.locator(".row")).to_contain_text("Working againright")
    expect(main.locator(".earlier")).to_contain_text("Earlier, with wrnog: The upstream does not offer this model.")
    expect(side.locator(".row")).to_contain_text(re.compile("Needs attentionsmall.*a side request"))


def test_a_new_refusal_does_not_stand_over_an_older_historys_repairs(serve, mock, page):
    proxy = serve()
    ask(proxy, looping(), "s")
    mock.handler = lambda request: request.refuse("Nope", 401)
    ask(proxy, chat(user("a summary"), assistant(), user()), "s")
    card = cards(page, proxy)
    expect(card.locator(".earlier")).to_contain_text(re.compile(r"Earlier, at .*: 12 empty turns were dropped"))
    expect(card.locator(".repairs, .strip")).to_have_count(0)


def test_a_compacted_conversation_on_another_model_is_no_side_request(serve, mock, page):
    proxy = serve()
    mock.handler = lambda request: request.refuse("The prompt is too long")
    ask(proxy, chat(*[user(), assistant()] * 10, user()), "s")
    mock.reset()
    ask(proxy, chat(user("a summary"), model="larger"), "s")
    expect(cards(page, proxy).locator(".row")).to_contain_text(["Working againlarger"])


@pytest.mark.parametrize("status", [400, 429])
def test_a_cure_that_did_not_get_the_request_through_is_not_claimed(serve, mock, page, status):
    proxy = serve()
    mock.handler = lambda r: r.refuse("reasoning_content is missing", status if mock.requests[1:] else 400)
    ask(proxy, chat(user(), calls(), result()), "s")
    expect(cards(page, proxy)).to_contain_text(f"status {status}")
    assert not re.search("took it|forgotten", page.locator(".conversation").inner_text())


def test_forgetting_reaches_a_conversations_older_names_and_other_options(serve, mock, page):
    proxy, mock.handler = serve(), refusing_images
    for turns in range(1, 6):
        proxy.insist(with_image(turns))
    assert proxy.client.get("/_chatmend/learned").json()["models"][0]["guesses"] == {"unsupported-media": 1}
    mock.handler = lambda r: r.reply() if b"reasoning_content" in r.body else r.refuse("reasoning_content is missing")
    thinking = [chat(user("other"), calls(), result(), model="t", reasoning_effort=each) for each in ("low", "high")]
    for request in thinking:
        proxy.chat(request)
    expect(cards(page, proxy).last).to_contain_text("in this model's requests with the same options")
    for rule in ("unsupported-media", "missing-reasoning"):
        page.get_by_role("button", name=f"Forget {rule}").click()
    expect(page.locator("#learning")).to_be_hidden()
    mock.reset()
    assert [proxy.chat(each).headers.get("x-chatmend-repairs") for each in (with_image(2), *thinking)] == [None] * 3


def test_a_rule_with_two_ways_says_which_it_took_where(serve, page):
    proxy = serve()
    ask(proxy, chat(user(), result("gone"), user(), assistant(), user(), calls(), result("other")), "s")
    expect(cards(page, proxy).locator("li")).to_contain_text(
        ["1 result without a call was dropped. Message 1.", "was given to the likely call. Message 6."]
    )


def test_each_damaged_turn_of_a_long_history_can_be_found_by_eye_key_touch_or_ear(serve, browser):
    proxy, places = serve(), list(range(1, 2000, 12))
    ask(proxy, chat(*(user() if n % 2 == 0 else empty() if n in places else assistant() for n in range(2001))), "s")
    with browser.new_context(has_touch=True) as context:
        card = cards(page := context.new_page(), proxy)
        expect(card.locator(".turn.damaged small")).to_have_text(list(map(str, places)))
        card.get_by_text("Where").tap()
        card.get_by_role("button", name="Message 13, assistant: An assistant message is empty.").tap()
        expect(card.locator(".chosen")).to_contain_text("Message 13, assistant")
        ask(proxy, chat(user("other")), "other")  # an update leaves the focus and the list as they are
        expect(page.locator("#totals")).to_contain_text("2 requests")
        page.keyboard.press("ArrowRight")
        expect(card.locator(".chosen")).to_have_text(
            "Message 25, assistant: An assistant message is empty. (empty-assistant)"
        )
        assert f"Messages {', '.join(map(str, places))}." in card.locator("details").inner_text()
        card.locator("summary").focus()
        page.keyboard.press("Tab")
        expect(card.locator(":focus small")).to_have_text("25")


def test_a_first_request_that_waits_has_arrived(serve, mock, page):
    proxy, mock.handler = serve(), lambda request: request.wait_for_hang_up()
    cards(page, proxy)
    expect(page.locator("#empty-title")).to_have_text("No request has arrived yet")
    with proxy.connect(raw_request(json.dumps(looping(2)).encode())):
        expect(page.locator("#empty-title")).to_have_text("A request has arrived, and has no answer yet")
    expect(page.locator(".conversation h3")).to_have_text("Given up by the agent")


@pytest.mark.parametrize("name", ["a\u202eb", "a\u2069\u202eb", "\u05d0\u05d1"])
def test_no_name_turns_the_text_behind_it_around(serve, page, name):
    proxy = serve()
    ask(proxy, chat(user(), calls(call(arguments=CUT, name=name), call("c2", CUT, "12")), model=name), "s")
    page.set_viewport_size({"width": 1600, "height": 700})
    line = cards(page, proxy).locator("li").first
    edges = [each.bounding_box()["x"] for each in (line.locator("bdi").first, line.locator("bdi").last)]
    assert edges[0] < edges[1]
    assert not re.search("[\u202e\u2069]", page.locator("body").inner_text())


def test_a_long_history_shows_its_ends_and_its_damage(serve):
    proxy = serve()
    proxy.chat(chat(*[user()] * 500, result(), *[user()] * 500))
    turns = proxy.client.get("/_chatmend/status.json").json()["conversations"][0]["history"]["turns"]
    assert [turn["index"] for turn in turns] == [0, 1, 2, 498, 499, 500, 501, 502, 998, 999, 1000]
    assert [turn["index"] for turn in turns if "repairs" in turn] == [500]


def test_it_can_be_switched_off(serve, mock):
    proxy = serve(status_page=False)
    assert [proxy.client.get(f"/_chatmend/{name}").status_code for name in ("", "status.json")] == [404, 404]
    assert mock.requests == []


def test_old_trouble_turns_neutral_and_can_be_dismissed(mock, page, monkeypatch):
    mock.handler = lambda request: request.refuse("The prompt is too long")
    with running(upstream=mock.url) as base_url:
        httpx.post(f"{base_url}/chat/completions", json=chat(user()), trust_env=False)
        page.goto(base_url.removesuffix("/v1") + "/_chatmend/")
        expect(page.locator(".conversation.trouble h3")).to_have_text("Needs attention")
        monkeypatch.setattr(conversations, "QUIET_SECONDS", 0)
        expect(page.locator(".conversation.quiet h3")).to_have_text("No request since")
        page.get_by_text("Dismiss").click()
        expect(page.locator(".conversation")).to_have_count(0)
        expect(page.locator("h1")).to_be_focused()


def test_working_again_waits_for_the_same_agents_whole_answer(serve, mock, page):
    proxy, goes_on, request = serve(), threading.Event(), chat(user(), stream=True)
    mock.handler = lambda r: r.refuse("Bad key", 401)
    proxy.client.get("/v1/models", headers={"user-agent": "one"})
    mock.handler = saying(Said())
    ask(proxy, request, "s")
    headlines = cards(page, proxy).locator("h3")
    mock.handler = lambda r: (r.start(), goes_on.wait(30), *map(r.chunk, (*spelt("chat", Said("Hi"), 7), b"")))
    with proxy.client.stream(
        "POST", "/v1/chat/completions", json=request, headers={"x-session-id": shown_as("s")}
    ) as reply:
        expect(headlines).to_have_text(["Trying again", "Needs attention"])
        goes_on.set()
        reply.read()
    expect(headlines).to_have_text(["Needs attention", "Working again"])
    ask(proxy, request, "other", **{"user-agent": "one"})
    expect(headlines).to_have_text(["Working again"] * 2)


def test_the_page_says_that_the_proxy_has_restarted_and_whether_it_mends(serve, page):
    first = serve(port=free_port())
    cards(page, first)
    expect(page.locator("#upstreams")).to_contain_text("replies are not mended")
    first.process.terminate()
    first.process.wait(10)
    serve(port=first.port, mend_replies=True)
    expect(page.locator("#since")).to_contain_text("The proxy restarted at")
    expect(page.locator("#upstreams")).to_contain_text("replies are mended")


def test_a_chosen_cell_stays_in_view_with_its_explanation(serve, mock, page):
    proxy = serve()
    history = [each for n in range(400) for each in (user(), calls(call(f"c{n}", CUT)), result(f"c{n}"))]
    ask(proxy, chat(*history), "long")
    cell = cards(page, proxy).locator("button.turn").first
    cell.click()
    page.evaluate("scrollTo(0, 0)")
    cell.scroll_into_view_if_needed()
    expect(page.locator(".chosen")).to_be_in_viewport()
    mock.handler = lambda request: request.refuse("The prompt is too long")
    for name in "abcdef":
        ask(proxy, chat(user()), name)
    expect(page.locator(".conversation")).to_have_count(7)
    for each in (page.locator("[aria-pressed=true]"), page.locator(".chosen")):
        expect(each).to_be_in_viewport()


@pytest.mark.parametrize("has_store", [False, True])
def test_a_double_click_forgets_one_model_and_no_other_models_guess(serve, mock, page, tmp_path, has_store):
    proxy = serve(**({"store": tmp_path / "store.db"} if has_store else {}))
    mock.handler = lambda request: request.refuse("No.") if b"image_url" in request.body else request.reply()
    for model in "ab":
        proxy.settle(mock, chat(user([png()]), assistant(), user(), model=model))
    cards(page, proxy)
    expect(page.locator("#learned .card").last).to_contain_text("What it loses: ")
    button = page.locator("#learned .forget").first
    button.click()
    expect(page.locator("#learned .card")).to_have_count(1)
    expect(page.locator("#learning h2")).to_be_focused()
    button.dispatch_event("click", {"detail": 2})
    with page.expect_response("**/status.json"):
        mock.requests.clear()
    assert (proxy.chat(chat(user([png()]), assistant(), user(), model="b")).status_code, len(mock.requests)) == (200, 1)
    expect(page.locator("#learned .card")).to_contain_text("as a guess in 1")


def test_the_link_to_the_json_keeps_the_token(serve, page):
    page.goto(serve(client_token="t0ken").url + "/_chatmend/?token=t0ken")
    with page.expect_response("**/status.json?token=t0ken") as followed:
        page.get_by_role("link", name="JSON").click()
    assert (followed.value.status, page.url.endswith("status.json?token=t0ken")) == (200, True)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_legend_names_every_letter_and_can_be_read(serve, page, scheme):
    def brightness(colour):
        parts = (int(each) / 255 for each in re.findall(r"\d+", colour))
        linear = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in parts)
        return 0.05 + sum(weight * each for weight, each in zip((0.2126, 0.7152, 0.0722), linear, strict=True))

    page.emulate_media(color_scheme=scheme)
    cards(page, serve())
    expect(page.locator("#busy")).to_contain_text("? other")
    for cell in page.locator("#busy .row .turn").all():
        colours = cell.evaluate("each => [getComputedStyle(each).color, getComputedStyle(each).backgroundColor]")
        darker, lighter = sorted(map(brightness, colours))
        assert lighter / darker >= 4.5
