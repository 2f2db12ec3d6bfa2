"""The status page in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.messages import CUT, assistant, call, calls, chat, looping, png, result, user

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = '<img src=x onerror="document.title=1"><b>'


@pytest.fixture
def page(tool):
    executable = tool("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=QUIET)
        yield browser.new_page(viewport={"width": 360, "height": 700})
        browser.close()


def test_the_page_starts_empty_refreshes_itself_and_keeps_markup_as_text(serve, mock, page):
    proxy, problems, fetched = serve(), [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(proxy.url + "/_chatmend")
    expect(page.locator("#empty")).to_contain_text(f"{proxy.url}/v1")

    proxy.chat(looping())
    mock.handler = lambda r: r.reply() if b"reasoning_content" in r.body else r.refuse("reasoning_content is missing")
    proxy.chat(chat(user("my secret"), calls(call(arguments=CUT, name=MARKUP)), result(), model=MARKUP * 3))

    expect(page.locator(".request")).to_have_count(2)
    expect(page.locator("#empty")).to_be_hidden()
    expect(page.locator(".request").last.locator(".turn.damaged")).to_have_count(12)
    expect(page.locator(".request").first).to_contain_text(f"Tool: {MARKUP}")
    expect(page.locator("#upstreams")).to_contain_text(f"Learned for {MARKUP}")
    expect(page.locator("#rules")).to_contain_text("An assistant message is empty.")
    assert (page.locator("img, b").count(), page.title(), problems) == (0, "chatmend", [])
    assert "my secret" not in page.content()
    assert all(url.startswith(proxy.url) for url in fetched)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_lossy_repair_and_an_overflow_are_named(serve, mock, page):
    proxy = serve()
    mock.handler = lambda request: request.refuse("No.") if b"image_url" in request.body else request.reply()
    proxy.chat(chat(user([png()]), assistant(), user()))
    mock.handler = lambda request: request.refuse("The prompt is too long")
    proxy.chat(chat(user()))
    page.goto(proxy.url + "/_chatmend/")
    expect(page.locator(".request").first).to_contain_text("400 refused: overflow")
    expect(page.locator(".request").last).to_contain_text("Lossy: the model sees less")


def test_a_browser_can_give_the_token(serve, page):
    proxy = serve(client_token="t0ken")
    page.goto(proxy.url.replace("://", "://me:t0ken@") + "/_chatmend/")
    expect(page.locator("#empty")).to_be_visible()


def test_a_long_history_shows_its_ends_and_its_damage(serve):
    proxy = serve()
    proxy.chat(chat(*[user()] * 500, result(), *[user()] * 500))
    turns = proxy.client.get("/_chatmend/status.json").json()["recent"][0]["turns"]
    assert [turn["index"] for turn in turns] == [0, 1, 2, 498, 499, 500, 501, 502, 998, 999, 1000]
    assert [turn["index"] for turn in turns if "repairs" in turn] == [500]


def test_it_can_be_switched_off(serve, mock):
    proxy = serve(status_page=False)
    assert [proxy.client.get(f"/_chatmend/{name}").status_code for name in ("", "status.json")] == [404, 404]
    assert mock.requests == []
