import re

import pytest

from proxy.config import ConfigError, Settings, load_settings
from proxy.upstream.routing import Upstreams
from tests.support.running import ROOT, chatmend


def load(tmp_path, text="", flags=None, encoding="utf-8", **environment):
    (tmp_path / "c.yaml").write_text(text, encoding)
    return load_settings({"config": tmp_path / "c.yaml", **(flags or {})}, environment)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_over_environment_over_yaml(tmp_path, encoding):
    text = (
        "port: 1\r\nhost: a\r\nmode: observe\r\nrules: {late-system: on}\r\nheaders: {v: 2024-01-02}\r\nprofiles:\r\n"
    )
    variables = {"CHATMEND_PORT": "2", "CHATMEND_HOST": "b", "CHATMEND_RULES": '{"orphan-result": false}'}
    settings = load(tmp_path, text, {"port": "3", "host": None}, encoding, **variables)
    assert (settings.port, settings.host, settings.mode, settings.headers) == (3, "b", "observe", {"v": "2024-01-02"})
    assert settings.rules == {"late-system": True, "orphan-result": False}


@pytest.mark.parametrize("source", ["file", "variable"])
@pytest.mark.parametrize(
    ("key", "written", "meant"),
    [
        *[("capture", off, None) for off in ("false", "off", "No", "0")],
        ("ca_file", "false", None),
        ("admin_port", "false", None),
        ("admin_port", "0", 0),
        ("loop_reject", "true", 25),
        ("loop_nudge", "on", 3),
        ("loop_warn", "off", 0),
        ("loop_reject", "010", 10),
        ("client_token", "012345", "012345"),
        ("client_token", "1_000", "1_000"),
        ("client_token", "12:30", "12:30"),
        ("client_token", "${TOKEN}", "t0k"),
        *[("client_token", each, "t0k") for each in ("$TOKEN", "$S3_TOKEN", "${TOKEN:?needed}", "${TOKEN-other}")],
        ("client_token", "a$b$${TOKEN}", "a$b${TOKEN}"),
        ("api_key_env", "${TOKEN}", "TOKEN"),
        ("port", "${UNSET:-81}", 81),
        ("loop_nudge_text", "Mind ${HOME}.", "Mind ${HOME}."),
        (
            "headers",
            "{a: 1.10, b: 007, c: true, d: 'Bearer ${TOKEN}'}",
            {"a": "1.10", "b": "007", "c": "true", "d": "Bearer t0k"},
        ),
        ("log_level", "INFO", "info"),
        ("log_level", "warn", "warning"),
        ("mode", "Observe", "observe"),
        ("max_body_bytes", "64Mi", 64 << 20),
        ("read_timeout", "30s", 30),
        ("read_timeout", "10m", 600),
        ("read_timeout", "1h 30min", 5400),
        ("read_timeout", "250ms", 0.25),
        ("shutdown_delay", "false", 0),
    ],
)
def test_a_value_means_what_was_meant(tmp_path, source, key, written, meant):
    text, variables = (f"{key}: {written}", {}) if source == "file" else ("", {f"CHATMEND_{key.upper()}": written})
    assert getattr(load(tmp_path, text, TOKEN="t0k", S3_TOKEN="t0k", **variables), key) == meant


@pytest.mark.parametrize(
    ("flags", "address", "profile"),
    [
        ({"upstream": " http://localhost:1/v1 \n"}, "http://localhost:1/v1", "generic"),
        ({"upstream": "localhost:8080", "profile": "OPENAI"}, "http://localhost:8080", "openai"),
        ({"upstream": "10.0.0.5:8000/v1"}, "http://10.0.0.5:8000/v1", "generic"),
        ({"upstream": "OPENAI"}, "https://api.openai.com/v1", "openai"),
        ({"upstream": "a.local", "upstreams": {"a.local": "llama:1"}}, "http://llama:1", "generic"),
    ],
)
def test_an_upstream_means_what_was_meant(flags, address, profile):
    upstream = Upstreams(load_settings(flags, {}), {}).default  # nothing is sent
    assert (str(upstream.address), upstream.profile) == (address, profile)


def test_what_kubernetes_injects_is_ignored(tmp_path):
    injected = {
        "CHATMEND_PORT": "tcp://192.0.2.1:8484",
        "CHATMEND_ADMIN_PORT": "tcp://192.0.2.2:8485",
        "CHATMEND_PORT_8484_TCP_ADDR": "192.0.2.1",
        "CHATMEND_SERVICE_HOST": "192.0.2.1",
        "CHATMEND_SERVICE_PORT_HTTP": "8484",
    }
    settings = load(tmp_path, "api_key_env: CHATMEND_MY_KEY", CHATMEND_MY_KEY="k", **injected)
    assert (settings.host, settings.port, settings.admin_port) == ("127.0.0.1", 8484, None)


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        ("upstraem: x", {}, "c.yaml: upstraem: unknown key 'upstraem'; did you mean 'upstream'?"),
        ("", {"CHATMEND_UPSTRAEM": "x"}, "did you mean 'CHATMEND_UPSTREAM'?"),
        ("", {"CHATMEND_MODE": "observ"}, "CHATMEND_MODE: unknown value 'observ'; did you mean 'observe'?"),
        ("", {"CHATMEND_PORT": "http"}, "(got 'http')"),
        ("upstreams: {a: {ulr: x}}", {}, "upstreams.a.ulr: unknown key 'ulr'; did you mean 'url'?"),
        ("profile: deepsek", {}, "did you mean 'deepseek'?"),
        ("rules: {empty_assistant: off}", {}, "did you mean 'empty-assistant'?"),
        ("rules: {call-id-format: {fromat: nine}}", {}, "did you mean 'format'?"),
        ("profiles: {a: {extends: b}, b: {extends: a}}", {}, "extends itself"),
        ("port: 1\nport: 2", {}, "line 2: the key 'port' appears twice"),
        ("port: [", {}, "c.yaml, line 1"),
        ('headers: {a: "hunter2\\nb: c"}', {}, "control character"),
        ("", {}, "no upstream"),
        ("upstream: deepsek", {}, "did you mean 'deepseek'?"),
        ("upstream: llm.example.com:8080", {}, "must start with http://"),
        ("upstream: http://local host/?key=hunter2", {}, "a space in its host"),
        ("capture: true", {}, "capture: takes a value"),
        ("", {"CHATMEND_CAPTURE": "1"}, "CHATMEND_CAPTURE: takes a value"),
        ("client_token: ${TOKEN}", {}, "client_token: it refers to the variable TOKEN"),
        ("", {"CHATMEND_CLIENT_TOKEN": "$(TOKEN)"}, "it refers to the variable TOKEN"),
        ("client_token: false", {}, "client_token"),
        ("read_timeout: 10 parsecs", {}, "read_timeout"),
        *[
            (f"{key}: true", {}, "must be a number")
            for key in ("port", "read_timeout", "max_body_bytes", "max_messages")
        ],
        ("upstream: http://me:hunter2@localhost", {}, "holds a password"),
        ("upstream: http://localhost/v1/chat/completions", {}, "base URL"),
        ("{upstream: vllm, api_key_env: UNSET}", {}, "api_key_env (--api-key-env) is empty or not set"),
        ("{upstream: vllm, ca_file: /nowhere}", {}, "ca_file /nowhere"),
        *[(f"upstreams: {{{name}: vllm}}", {}, f"would shadow the path /{name}") for name in ("v1", "api", "metrics")],
    ],
)
def test_a_mistake_is_named_in_one_line(tmp_path, text, environment, message):
    with pytest.raises(ConfigError) as caught:
        Upstreams(load(tmp_path, text, **environment), environment)
    assert message in str(caught.value)
    assert not re.search("\n|hunter2", str(caught.value))


@pytest.mark.parametrize(("own_port", "cause"), [(False, b"Address already in use"), (True, b"own address")])
def test_start_up_fails_in_one_line(mock, own_port, cause):
    done = chatmend("serve", "--upstream", mock.url if own_port else "vllm", "--port", mock.port)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert cause in done.stderr


def test_the_example_shows_every_setting_with_its_default(tmp_path):
    text = (ROOT / "config.example.yaml").read_text()
    assert load(tmp_path, text).model_dump() == Settings(upstream="llama-server").model_dump()
    uncommented = re.sub(r"^# (?=[a-z_]+:| )", "", text, flags=re.MULTILINE)
    assert load(tmp_path, uncommented).model_fields_set == set(Settings.model_fields)
