"""Real agents under `run`, with made-up logins and their own session files. The servers are mocks."""

import base64
import contextlib
import json
import re
import shlex
import ssl

import pytest
import trustme

from proxy.inflate import Inflater
from tests.e2e.test_keys import codex_provider
from tests.e2e.test_run import CALLS, DONE, RUN, give_provider, keys_sent, posts, run_with
from tests.support import wire
from tests.support.agents import all_done, answer, one_turn, place, set_up_codex, write
from tests.support.isolated import run_isolated
from tests.support.mock import Mock
from tests.support.running import chatmend

_CLAIMS = {
    "exp": 4102444800,
    "https://api.openai.com/auth": {"chatgpt_plan_type": "plus", "chatgpt_account_id": "acct-1"},
}
LOGIN = ".".join(
    base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=")
    for each in ({"alg": "none"}, _CLAIMS, "made up")
)


def log_in(home):
    set_up_codex(home)
    tokens = {"id_token": LOGIN, "access_token": LOGIN, "refresh_token": "r", "account_id": "acct-1"}
    write(home / ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"})
    login = {"accessToken": LOGIN, "refreshToken": "r", "expiresAt": 4102444800000, "scopes": ["user:inference"]}
    write(home / ".claude/.credentials.json", {"claudeAiOauth": login})


def unpacking(request):
    if encoding := request.header("content-encoding"):
        request.body = b"".join(Inflater(encoding.encode()).feed(request.body))
    all_done(request)


@contextlib.contextmanager
def provider_at(host, home):
    """Yields a mock with this host's name behind an outgoing proxy, and the variables that lead to it."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    authority.cert_pem.write_to_path(home / "ca.pem")
    with contextlib.closing(Mock(context, behind_proxy=True, host=host)) as mock:
        mock.handler = unpacking
        yield mock, {"https_proxy": f"http://127.0.0.1:{mock.port}", "CHATMEND_CA_FILE": str(home / "ca.pem")}


@pytest.mark.parametrize(
    ("agent", "host", "path", "header", "value"),
    [
        ("codex", "chatgpt.com", "/backend-api/codex/responses", "chatgpt-account-id", "acct-1"),
        ("claude", "api.anthropic.com", "/v1/messages?beta=true", "anthropic-beta", "oauth-"),
    ],
)
def test_a_login_goes_to_its_own_provider_and_into_no_file(tmp_path, agent, host, path, header, value):
    log_in(tmp_path)
    (kept := tmp_path / "kept").mkdir()
    flags = ["--store", kept / "store.db", "--capture", kept, "--log-file", kept / "log", "--log-level", "debug"]
    with provider_at(host, tmp_path) as (mock, variables):
        output = run_with(mock, tmp_path, agent, *flags, **variables)
    assert ("All done." in output, "Reconnecting" in output, "1 healthy" in output or "1 repaired" in output) == (
        True,
        False,
        True,
    ), output
    sent = posts(mock)[-1]
    assert (sent.header("host"), sent.target, sent.header("authorization")) == (host, path, f"Bearer {LOGIN}")
    assert value in sent.header(header)
    assert not any(LOGIN.encode() in each.read_bytes() for each in kept.iterdir())


def test_a_chatgpt_login_does_not_go_to_openais_api(tmp_path):
    log_in(tmp_path)
    with provider_at("api.openai.com", tmp_path) as (mock, variables):
        output = run_with(
            mock, tmp_path, "codex", "--upstream", "openai", "--model", "m", OPENAI_API_KEY="k", **variables
        )
    assert ("All done." in output, keys_sent(mock)) == (True, {"k"}), output
    assert "acct-1" not in str([each.headers for each in mock.requests])


def test_a_session_of_a_login_goes_on_at_a_local_server_without_that_login(mock, tmp_path):
    log_in(tmp_path)
    with provider_at("chatgpt.com", tmp_path) as (hosted, variables):
        run_with(hosted, tmp_path, "codex", **variables)
    mock.handler, flags = all_done, ["--upstream", mock.url, "--model", "m"]
    output = run_with(mock, tmp_path, "codex", *flags, resume=True)
    assert ("All done." in output, b"Go on" in posts(mock)[-1].body, keys_sent(mock)) == (True, True, {"no-key"}), (
        output
    )
    assert "acct-1" not in str([each.headers for each in mock.requests])
    output = run_with(mock, tmp_path, "codex", *flags, "--api-key-env", "K", resume=True, K="k")
    assert "cannot be given another server's key" in output


OWN_KEYS = {
    "a variable": {"env_key": '"OWN_KEY"'},
    "a token, headers and a query": {
        "experimental_bearer_token": '"own-key"',
        "http_headers": '{x-team="own-key"}',
        "env_http_headers": '{x-seat="OWN_KEY"}',
        "query_params": '{code="own-key"}',
    },
}


@pytest.mark.parametrize("keys", OWN_KEYS)
@pytest.mark.parametrize("has_provider_there", [False, True])
def test_a_codex_session_moves_to_another_server_without_its_key_and_back(mock, tmp_path, keys, has_provider_there):
    set_up_codex(tmp_path)
    with contextlib.closing(Mock()) as other:
        mock.handler = other.handler = all_done
        providers = codex_provider("p", mock.url, **OWN_KEYS[keys])
        providers += codex_provider("q", other.url, env_key='"OTHER_KEY"') * has_provider_there
        config = tmp_path / ".codex/config.toml"
        config.write_text(f'{config.read_text()}model="m"\nmodel_provider="p"\n{providers}')
        options, ports = place(tmp_path, OWN_KEY="own-key", OTHER_KEY="other-key"), [mock.port, other.port]
        run_isolated(one_turn("codex", "Say it"), ports, **options)
        output = run_isolated(
            [*RUN, "--upstream", other.url, "--", *one_turn("codex", "Go on", True)], ports, **options
        )
    assert (b"Go on" in posts(other)[-1].body, posts(other)[-1].json["model"]) == (True, "m"), output
    assert keys_sent(other) == {"other-key" if has_provider_there else "no-key"}
    assert "own-key" not in str([(each.target, each.headers) for each in other.requests])
    run_isolated(one_turn("codex", "More", True), mock.port, **options)
    assert b"Go on" in posts(mock)[-1].body


def test_plain_codex_resumes_a_session_that_began_under_run(mock, tmp_path):
    give_provider("codex", tmp_path, mock.url)
    with contextlib.closing(Mock()) as other:
        mock.handler = other.handler = all_done
        assert "resumes only" not in run_with(other, tmp_path, "codex", "--upstream", other.url)
    run_isolated(one_turn("codex", "Go on", True), mock.port, **place(tmp_path, OWN_KEY="own-key"))
    assert b"Go on" in posts(mock)[-1].body


def test_without_a_provider_to_borrow_the_last_lines_say_how_to_resume(mock, tmp_path):
    set_up_codex(tmp_path)
    mock.handler = all_done
    output = run_with(mock, tmp_path, "codex", "--upstream", mock.url, "--model", "m")
    flags = shlex.split(re.search(r"only through chatmend: chatmend run (.*) -- codex resume --last", output)[1])
    run_with(mock, tmp_path, "codex", *flags, resume=True)
    assert b"Go on" in posts(mock)[-1].body


def test_claude_code_finishes_a_task_on_a_server_with_32768_tokens(mock, tmp_path):
    def handler(request):
        if not request.body:
            return request.reply({"data": [{"id": "m", "meta": {"n_ctx": 32768}}]})
        number = len(posts(mock))
        said = [{**CALLS["claude"][0], "id": f"c{number}"}] if 0 < number < 7 else DONE["claude"]
        usage = {"input_tokens": 20_000 + 100 * number, "output_tokens": 9}
        return all_done(request) if request.body == b"{}" else wire.answer(request, said, id=f"m{number}", usage=usage)

    mock.handler = handler
    output = run_with(mock, tmp_path, "claude", "--upstream", mock.url)
    assert ("All done." in output, [each.json["max_tokens"] for each in posts(mock)]) == (True, [8192] * 7), output


SESSIONS = {"codex": ".codex/sessions", "claude": ".claude/projects", "pi": ".pi/agent/sessions"}


@pytest.mark.parametrize("agent", SESSIONS)
def test_check_reads_the_session_that_the_agent_wrote_and_repair_gives_the_command_that_resumes_it(
    mock, tmp_path, agent
):
    give_provider(agent, tmp_path, mock.url)
    replies, options = [CALLS[agent]], place(tmp_path, OWN_KEY="own-key")
    mock.handler = lambda r: answer(r, replies.pop(), 7) if replies and b"Say it" in r.body else all_done(r)
    run_isolated(one_turn(agent, "Say it"), mock.port, **options)
    (file,) = (tmp_path / SESSIONS[agent]).rglob("*.jsonl")
    checked = chatmend("check", file)
    assert (checked.returncode, b"It is healthy" in checked.stderr) == (0, True), checked

    lines = file.read_bytes().splitlines(keepends=True)
    place_of_result = next(
        n for n, each in enumerate(lines) if re.search(rb'"(tool_result|function_call_output|toolResult)"', each)
    )
    (cut := tmp_path / "cut.jsonl").write_bytes(
        b"".join([*lines[:place_of_result], lines[place_of_result][:60] + b"\n", *lines[place_of_result + 1 :]])
    )
    defects = json.loads(chatmend("check", cut, "--format", "json").stdout)["defects"]
    assert {each["rule"] for each in defects} == {
        "not-json",
        "missing-result" if agent == "codex" else "missing-parent",
    }
    assert next(each["line"] for each in defects if each["rule"] == "not-json") == place_of_result + 1

    before, refused = file.read_bytes(), chatmend("repair", file, "--in-place")
    assert (refused.returncode, file.read_bytes()) == (2, before)
    *_, session = shlex.split(refused.stderr.decode().partition("chatmend run -- ")[2])
    resuming = {"codex": [session if word == "--last" else word for word in one_turn(agent, "Go on", True)]}
    flag = "--resume" if agent == "claude" else "--session"
    command = resuming.get(agent) or one_turn(agent, "Go on", flags=[flag, session])
    run_isolated([*RUN, "--agent", agent, "--", *command], mock.port, **options)
    assert b"Go on" in posts(mock)[-1].body
