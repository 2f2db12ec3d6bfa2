"""Where a command is sent, with which key, and what is said at the end. tests/e2e/test_run.py has the real agents."""

import json
import sys

import pytest

from tests.support.agents import write
from tests.support.messages import call, calls, chat, cut_off, looping, result, user
from tests.support.running import free_port

SENDER = """
import os, sys, httpx
for body in sys.argv[2:]:
    url = os.environ.get("OPENAI_BASE_URL") or os.environ["ANTHROPIC_BASE_URL"]
    key = os.environ.get("OPENAI_API_KEY", "-")
    httpx.post(url + sys.argv[1], content=body, headers={"authorization": f"Bearer {key}"})
"""
# Nothing is sent there: the mock plays the outgoing proxy, or nothing is sent at all.
DEEPSEEK = "http://api.deepseek.com/v1"


def sending(*requests, path="/chat/completions"):
    return ["--", sys.executable, "-c", SENDER, path, *map(json.dumps, requests)]


def test_the_last_words_say_what_was_repaired(run, mock):
    harmless = chat(user("other"), calls(call(arguments="")), result())
    done = run("--upstream", mock.url, *sending(chat(user()), looping(2), looping(2), harmless))
    assert done.stdout == ""
    assert done.stderr.splitlines()[:-1] == [
        "chatmend: 4 requests: 3 repaired · 1 healthy",
        "  2 empty turns were dropped (empty-assistant).",
        "  1 call without arguments was given empty ones (empty-arguments, harmless).",
    ]
    assert "would be dropped" in run("--upstream", mock.url, "--mode", "observe", *sending(looping(2))).stderr


def test_the_last_words_say_what_failed(run, mock):
    said = run("--upstream", f"localhost:{free_port()}", *sending(cut_off())).stderr
    assert ("is down: connection refused" in said.splitlines()[0], "Next step: Check that the server" in said) == (
        True,
        True,
    )
    mock.handler = lambda request: request.refuse("Nope", 404)
    assert "not seem to have the chat API" in run("--upstream", mock.url, *sending(cut_off())).stderr.splitlines()[0]
    mock.handler = lambda request: request.refuse("Nope", 401)
    assert "add `--api-key-env NAME` to" in run("--upstream", mock.url, *sending(cut_off())).stderr
    said = run("--upstream", mock.url, *sending(cut_off()), OPENAI_API_KEY="k").stderr
    assert "add `--api-key-env OPENAI_API_KEY` to `chatmend run`" in said


@pytest.mark.parametrize(
    ("command", "words"),
    [("true", "may not read OPENAI_BASE_URL"), ("false", "may have ended before"), ("opencode", "another provider")],
)
def test_the_last_words_say_why_nothing_came_through(run, mock, command, words):
    said = run("--upstream", mock.url, *["--model", "m"] * (command == "opencode"), command).stderr
    assert ("no request for a model came through" in said, words in said) == (True, True)


def test_only_the_api_that_is_meant_is_redirected(run, mock):
    both = {"OPENAI_API_KEY": "a", "ANTHROPIC_API_KEY": "b"}
    chat_only = {"OPENAI_BASE_URL": "URL/v1", "OPENAI_API_KEY": "no-key"}
    assert run.shown("--upstream", mock.url, "show", "--api", **both) == (["--api"], chat_only)
    messages_only = {"ANTHROPIC_BASE_URL": "URL", "ANTHROPIC_API_KEY": "no-key"}
    assert run.shown("--upstream", mock.url, "--api", "messages", "show", **both)[1] == messages_only
    assert run.shown("show", OPENAI_API_BASE=f"{mock.url}/v1")[1] == dict.fromkeys(
        ["OPENAI_BASE_URL", "OPENAI_API_BASE"], "URL/v1"
    )


def test_without_upstream_it_takes_the_base_url_in_the_environment(run, mock):
    run(*sending(cut_off()), OPENAI_BASE_URL=f"{mock.url}/api/v4")
    assert mock.last.target == "/api/v4/chat/completions"
    run(*sending(cut_off()), OPENAI_BASE_URL=mock.url)
    assert mock.last.target == "/chat/completions"
    run("--api", "messages", *sending(chat(user()), path="/v1/messages"), ANTHROPIC_BASE_URL=f"{mock.url}/anthropic/")
    assert mock.last.target == "/anthropic/v1/messages"


@pytest.mark.parametrize(
    ("given", "lower", "upper"),
    [
        ({}, "127.0.0.1,localhost", "127.0.0.1,localhost"),
        ({"NO_PROXY": ".corp, localhost"}, ".corp,localhost,127.0.0.1", ".corp,localhost,127.0.0.1"),
        ({"no_proxy": "*"}, "*", "*"),
    ],
)
def test_loopback_goes_round_an_outgoing_proxy(run, mock, given, lower, upper):
    variables = {"http_proxy": f"http://127.0.0.1:{free_port()}", **given}
    assert run("--upstream", mock.url, "printenv", "no_proxy", "NO_PROXY", **variables).stdout.split() == [lower, upper]
    assert "1 repaired" in run("--upstream", mock.url, *sending(cut_off()), **variables).stderr


@pytest.mark.parametrize(
    ("variables", "key"),
    [
        ({"OPENAI_API_KEY": "usual"}, "no-key"),
        ({"OPENAI_API_KEY": "usual", "DEEPSEEK_API_KEY": "own"}, "own"),
        ({"OPENAI_API_KEY": "usual", "DEEPSEEK_API_KEY": "own", "OPENAI_BASE_URL": DEEPSEEK}, "usual"),
        ({"OPENAI_API_KEY": "usual", "OPENAI_BASE_URL": "https://elsewhere.invalid/v1"}, "no-key"),
        ({"OPENAI_API_KEY": "usual", "OPENAI_BASE_URL": "http://localhost:8484/v1"}, "no-key"),
        ({"HELD": "held", "CHATMEND_API_KEY_ENV": "HELD", "OPENAI_API_KEY": "usual"}, "held"),
        ({"HELD": "held", "CHATMEND_API_KEY_ENV": "HELD", "CHATMEND_CLIENT_TOKEN": "t0ken"}, "held"),
    ],
)
def test_which_key_goes_up(run, mock, variables, key):
    run("--upstream", DEEPSEEK, *sending(cut_off()), http_proxy=mock.url, **variables)
    assert mock.last.header("authorization") == f"Bearer {key}"


@pytest.mark.parametrize(("beside", "key"), [({}, None), ({"OPENAI_BASE_URL": "http://localhost:1/v1"}, "no-key")])
def test_openais_key_goes_to_openai_unless_another_base_url_is_beside_it(run, beside, key):
    changed = run.shown("--upstream", "openai", "show", OPENAI_API_KEY="k", https_proxy="http://127.0.0.1:9", **beside)[
        1
    ]
    assert changed.get("OPENAI_API_KEY") == key


def test_only_the_command_can_use_a_key_that_is_held_for_it(run, mock):
    stranger = "import httpx, os; print(httpx.post(os.environ['OPENAI_BASE_URL'] + '/chat/completions').status_code)"
    page = "; print(httpx.get(os.environ['OPENAI_BASE_URL'].replace('v1', '_chatmend/')).status_code)"
    done = run("--upstream", mock.url, "--api-key-env", "HELD", sys.executable, "-c", stranger + page, HELD="held")
    assert (done.stdout.split(), mock.requests) == (["401", "200"], [])


def test_a_configuration_for_serve_does_not_get_in_the_way(run, serve, mock):
    other = {"url": "http://127.0.0.1:9", "api_key_env": "NOT_SET"}
    write(
        run.home / "c.yaml", {"port": serve().port, "admin_port": mock.port, "upstreams": {"a": mock.url, "b": other}}
    )
    assert "1 repaired" in run("--config", "c.yaml", *sending(cut_off())).stderr


def test_an_agent_gets_flags_instead_behind_its_own_name_and_no_key_is_in_them(run, mock):
    flags = ["--upstream", mock.url, "--agent", "codex", "--model", "m", "--", "show", "-y", "@openai/codex@1", "exec"]
    words, variables = run.shown(*flags, OPENAI_API_KEY="hunter2")
    assert (words[:3], words[-1], "hunter2" in str(words)) == (["-y", "@openai/codex@1", "-c"], "exec", False)
    assert list(variables) == ["VIA_CHATMEND_KEY"] and variables["VIA_CHATMEND_KEY"] not in str(words) + "hunter2"
    assert run.shown("--upstream", mock.url, "--agent", "none", "codex")[1]["OPENAI_BASE_URL"] == "URL/v1"


def opencode_provider(run, *arguments, **variables):
    words, changed = run.shown(*arguments, **variables)
    return words, json.loads(changed["OPENCODE_CONFIG_CONTENT"])


def test_opencode_is_told_the_upstreams_model_and_its_size(run, mock):
    mock.handler = lambda request: request.reply({"data": [{"id": "a/b", "max_model_len": 8000}]})
    words, config = opencode_provider(run, "--upstream", mock.url, "opencode", OPENCODE_CONFIG_CONTENT='{"theme":"x"}')
    assert (words, config["model"], config["theme"]) == ([], "chatmend/a/b", "x")
    assert run.shown("--upstream", mock.url, "opencode", "-c")[0] == ["--model", "chatmend/a/b", "-c"]
    assert config["provider"]["chatmend"]["models"] == {"a/b": {"limit": {"context": 8000, "output": 2000}}}

    mock.handler = lambda request: request.reply({"data": [{"id": "a"}, {"id": "b\x1b"}, 7]})
    assert run("--upstream", mock.url, "opencode").stderr.endswith("offers a, b\\x1b\n")
    words, config = opencode_provider(run, "--upstream", mock.url, "opencode", "--model=chatmend/c")
    assert (words, list(config["provider"]["chatmend"]["models"])) == (["--model=chatmend/c"], ["c"])


def test_a_key_that_the_upstream_refuses_on_another_path_is_named(run, mock):
    mock.handler = lambda request: request.refuse("Nope", 401)
    for command in (["opencode"], sending({}, path="/embeddings")):
        said = run("--upstream", mock.url, *command).stderr
        assert ("does not accept the" in said, "No key was sent" in said, "may not read" in said) == (
            True,
            True,
            False,
        )


def test_an_agent_goes_where_it_would_have_gone(run, mock):
    providers = {
        name: {"name": name, "base_url": f"{mock.url}/{name}/v1", "http_headers": {"a": "hunter2"}} for name in "pq"
    }
    told = {"TOLD": json.dumps({"model_provider": "p", "model_providers": providers}), "OPENAI_BASE_URL": mock.url}
    words = run.shown("codex", "-c", "model_provider=q", "exec", **told)[0]
    assert (words[:3], '"q"={"base_url"="URL/v1",' in words[3], "hunter2" in str(words)) == (
        ["-c", "model_provider=q", "-c"],
        True,
        False,
    )
    assert 'model_provider="q"' in run.shown("--upstream", f"{mock.url}/q", "codex", **told)[0]
    assert '"http_headers"={"a"=""}' in run.shown("--upstream", f"{mock.url}/r", "--model", "m", "codex", **told)[0][-1]


@pytest.mark.parametrize(("flags", "own", "size"), [([], None, 4096), (["--context", "2000"], 9, 2000), ([], 9, None)])
def test_an_agent_with_its_own_provider_is_told_the_context_size_unless_it_knows_one(run, mock, flags, own, size):
    mock.handler = lambda request: request.reply({"data": [{"id": "m", "meta": {"n_ctx": 4096}}]})
    told = {"model_provider": "p", "model_providers": {"p": {"base_url": mock.url}}, "model_context_window": own}
    words = run.shown(*flags, "codex", TOLD=json.dumps(told))[0]
    assert [each for each in words if "context" in each] == [f"model_context_window={size}"] * bool(size)


def test_a_built_in_provider_that_the_user_has_sent_elsewhere_is_left_alone(run):
    told = json.dumps({"provider": {"deepseek": {"options": {"baseURL": "https://gateway.invalid"}}}})
    flags = ["--upstream", "deepseek", "--model", "m", "opencode"]
    config = opencode_provider(run, *flags, TOLD=told, https_proxy="http://127.0.0.1:9")[1]
    assert list(config["provider"]) == ["chatmend"]


def test_claudes_project_settings_are_read_and_a_doubt_stops_the_run(run, mock):
    write(run.home / "repo/.git", "")
    write(
        run.home / "repo/.claude/settings.local.json", "\ufeff" + json.dumps({"env": {"ANTHROPIC_BASE_URL": mock.url}})
    )
    (run.home / "repo/sub").mkdir()
    run.cwd = run.home / "repo/sub"
    assert "VIA_CHATMEND_KEY" not in run.shown("--upstream", mock.url, "claude")[1]
    write(run.home / "repo/.claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}})
    done = run("--upstream", mock.url, "claude")
    assert done.returncode == 2
    assert "cannot be sure" in done.stderr and "repo/.claude/settings.json" in done.stderr


def test_a_key_that_a_program_finds_for_itself_stays_here_and_a_held_one_is_not_handed_out(run, mock):
    run("--upstream", mock.url, "--", "env", "OPENAI_API_KEY=from-a-dotenv-file", *sending(cut_off())[1:])
    assert mock.last.header("authorization") == "Bearer no-key"
    given = run.shown("--upstream", DEEPSEEK, "show", DEEPSEEK_API_KEY="own", http_proxy=mock.url)[1]
    assert given["OPENAI_API_KEY"] not in ("own", "no-key")


def test_a_server_that_is_loading_or_states_no_context_size_is_named(run, mock):
    mock.handler = lambda request: request.refuse("Loading model", 503)
    assert "answers 503" in run("--upstream", mock.url, "codex").stderr
    assert "add --context" in run("--upstream", mock.url, "--model", "m", "codex").stderr


def test_an_upstream_that_is_down_or_lacks_the_api_is_named_before_all_else(run, mock):
    mock.handler = lambda request: request.refuse("Not found", 404)
    for url, words in ((mock.url, "does not have the responses API"), (f"localhost:{free_port()}", "is down")):
        done = run("--upstream", url, "codex")
        assert (done.returncode, done.stdout, words in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["show"], {"CHATMEND_UPSTREAM": ""}, "no upstream: give --upstream URL, or set OPENAI_BASE_URL"),
        (["show"], {"CHATMEND_UPSTREAM": "", "ANTHROPIC_BASE_URL": "http://a"}, "`--api messages`"),
        (["--api", "chat", "codex"], {}, "Codex is run with the responses API"),
        (["--model", "m", "show"], {}, "for known agents"),
        (["claude", "--settings={}"], {}, "cannot be run with --settings"),
        (["--upstream", "openai", "show"], {"CHATMEND_CLIENT_TOKEN": "t"}, "client_token"),
        (["--api-key-env", "KEY", "hermes"], {"KEY": "a\nb"}, "one line of ASCII"),
        (["--agent", "hermes", "true"], {}, "cannot be sure where Hermes Agent sends its key"),
        (["--agent", "codex", "true"], {}, "cannot be sure where Codex sends its key"),
        (["--agent", "opencode", "true"], {}, "cannot be sure where opencode sends its key"),
        (["claude"], {"STATUS": "?"}, "cannot be sure where Claude Code sends its key"),
        (["codex", "-p", "absent"], {}, "the profile absent cannot be read"),
        (["codex", "--oss"], {}, "cannot be run with --oss"),
        (["pi"], {}, "choose a model with --model"),
        (["opencode", "-m", "other/m"], {}, "write chatmend/MODEL"),
        (["opencode"], {}, "did not list its models"),
        (["--model", "m", "opencode"], {"OPENCODE_CONFIG_CONTENT": "{"}, "it is not JSON"),
    ],
)
def test_what_cannot_work_is_said_before_the_command_starts(run, mock, arguments, variables, words):
    done = run(*arguments, **{"CHATMEND_UPSTREAM": mock.url, **variables})
    assert (done.returncode, done.stdout, done.stderr.count("\n"), words in done.stderr) == (2, "", 1, True), (
        done.stderr
    )
