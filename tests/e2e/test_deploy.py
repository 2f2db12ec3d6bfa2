"""The files in deploy/, judged by the real Prometheus, kustomize and Compose."""

import json
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml
from pydantic import ByteSize, TypeAdapter

from proxy.config import load_settings
from proxy.server.services import Services
from tests.support.messages import call, calls, chat, empty, looping, result, user
from tests.support.running import (
    ROOT,
    answers,
    clean_environment,
    eventually,
    free_port,
    memory_mb,
    on_linux,
    raw_request,
    stop,
)

MIB = 1 << 20
DEPLOY = ROOT / "deploy"
ALERTS = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment(), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def loaded(variables):
    return Services(load_settings({}, variables), variables).settings  # it does not listen or connect


def test_promtool(tool, serve):
    promtool = tool("promtool")
    output(promtool, "check", "metrics", input=serve().client.get("/metrics").text)
    output(promtool, "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert "SUCCESS" in output(promtool, "test", "rules", DEPLOY / "prometheus/alerts.test.yml")
    tests = yaml.safe_load((DEPLOY / "prometheus/alerts.test.yml").read_text())["tests"]
    tested = {(each["alertname"], bool(each["exp_alerts"])) for test in tests for each in test["alert_rule_test"]}
    assert tested == {(alert["alert"], firing) for alert in ALERTS for firing in (True, False)}


def test_every_query_runs_on_series_that_exist(tool, serve, tmp_path):
    proxy, url = serve(), f"http://127.0.0.1:{free_port()}"
    config = (DEPLOY / "prometheus/prometheus.yml").read_text().replace("chatmend:8484", f"127.0.0.1:{proxy.port}")
    config = config.replace("15s", "500ms").replace("alerts.yml", str(DEPLOY / "prometheus/alerts.yml"))
    (tmp_path / "config.yml").write_text(config)
    flags = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address={url[7:]}"]
    process = subprocess.Popen([tool("prometheus"), *flags], cwd=tmp_path, stderr=subprocess.DEVNULL)

    def query(expression):
        expression = expression.replace("$upstream", ".*").replace("$__rate_interval", "1m")
        return httpx.get(f"{url}/api/v1/query", params={"query": expression}, trust_env=False).json()["data"]["result"]

    try:
        eventually(lambda: answers(f"{url}/-/ready") and query("chatmend_repairs_total"), 60)
        proxy.chat(looping())
        eventually(lambda: query(next(alert["expr"] for alert in ALERTS if "Loop" in alert["alert"])))
        panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
        for expression in [each["expr"] for each in ALERTS + [t for panel in panels for t in panel["targets"]]]:
            query(expression)
            selectors = re.findall(r"\b(?:chatmend|process)_\w+(?:\{[^}]*\})?", expression)
            assert selectors and all(query(selector) for selector in selectors), expression
            assert query(expression.replace(" > ", " > bool ")), expression
    finally:
        stop(process)


def manifests(tool, folder, of_valkey=False):
    built = yaml.safe_load_all(output(tool("kustomize"), "build", DEPLOY / "kubernetes" / folder))
    return {each["kind"]: each for each in built if each["metadata"]["name"].endswith("valkey") == of_valkey}


def test_the_shared_replicas_find_their_valkey_and_need_no_affinity(tool):
    ours, valkey = manifests(tool, "shared"), manifests(tool, "shared", of_valkey=True)
    service, pod = valkey["Service"], valkey["Deployment"]["spec"]["template"]
    address = f"redis://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    assert loaded(ours["ConfigMap"]["data"]).store == address
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    allowed = valkey["NetworkPolicy"]["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"]
    assert allowed.items() <= ours["Deployment"]["spec"]["template"]["metadata"]["labels"].items()
    assert "sessionAffinity" not in ours["Service"]["spec"]


@pytest.mark.parametrize(("folder", "host"), [("sidecar", "127.0.0.1"), ("shared", "0.0.0.0")])
def test_kubernetes(tool, folder, host):
    built = manifests(tool, folder)
    settings, pod = loaded(built["ConfigMap"]["data"]), built["Deployment"]["spec"]["template"]["spec"]
    container = pod.get("initContainers", pod["containers"])[0]
    assert container["envFrom"][0]["configMapRef"]["name"] == built["ConfigMap"]["metadata"]["name"]
    assert (settings.host, settings.admin_host or settings.host) == (host, "0.0.0.0")

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probed = {ports[container[f"{kind}Probe"]["httpGet"]["port"]] for kind in ("startup", "readiness", "liveness")}
    monitor = yaml.safe_load(output(tool("kustomize"), "build", DEPLOY / "kubernetes/monitoring"))
    assert probed == {settings.admin_port} == {ports[monitor["spec"]["podMetricsEndpoints"][0]["port"]]}
    assert pod["terminationGracePeriodSeconds"] > settings.shutdown_delay + settings.shutdown_timeout
    limit = TypeAdapter(ByteSize).validate_python(container["resources"]["limits"]["memory"] + "B")
    assert limit > documented_memory(settings)


def documented_memory(settings):
    remembered = settings.recall_max_bytes + settings.checkpoint_max_bytes
    return 400 * MIB + remembered + 2 * settings.max_buffered_bytes + 20 * settings.max_body_bytes


def costliest_bodies(size):
    """One emoji makes Python spend four bytes on each character, and each of these repairs copies the text."""
    huge = "x" * (size - 1000) + "\U0001f600\ud83d"
    cut = calls(call(arguments="{"))
    yield chat(user(huge), empty(), user(), seed=10**30)
    yield chat(user(), cut, result("unknown", {"a": huge, "b": None}))
    yield chat(user(), calls(call(arguments=f"```json\n{{'a': '{huge}'}}```")), result())
    many = calls(*[{"function": {"arguments": "{"}}] * 99_999)
    yield chat(user(huge[7 * MIB :]), many, extra=[{"a": {}}] * 190_000, seed=10**30)


@on_linux
def test_the_costliest_requests_stay_under_the_documented_memory(serve, mock):
    """With the sidecar's settings, while other requests fill the rest of the buffers."""
    (generator,) = yaml.safe_load((DEPLOY / "kubernetes/sidecar/kustomization.yaml").read_text())["configMapGenerator"]
    sizes = dict(line.split("=") for line in generator["literals"] if "BYTES" in line)
    settings, proxy = loaded({**sizes, "CHATMEND_UPSTREAM": mock.url}), serve(profile="deepseek", env=sizes)
    mock.reads_body = False
    mock.handler = lambda r: r.wait_for_hang_up() if r.header("x-wait") else (sum(map(len, r.chunks())), r.reply())
    filler = json.dumps(chat(user("x" * (settings.max_buffered_bytes - settings.max_body_bytes - MIB)))).encode()
    with proxy.connect(raw_request(filler, headers=b"X-Wait: 1\r\n")):
        eventually(lambda: mock.requests)
        for request in costliest_bodies(settings.max_body_bytes):
            body = json.dumps(request, ensure_ascii=False).encode("utf-8", "backslashreplace")
            assert "x-chatmend-repairs" in proxy.chat(body, timeout=300).headers
    assert 10 * settings.max_body_bytes < memory_mb(proxy.process.pid) * MIB < documented_memory(settings)


def test_the_systemd_unit(tool, mock, tmp_path):
    unit = DEPLOY / "systemd/chatmend.service"
    (tmp_path / ".local/bin").mkdir(parents=True)
    (tmp_path / ".local/bin/chatmend").symlink_to(Path(sys.executable).with_name("chatmend"))
    home = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    verified = subprocess.run([tool("systemd-analyze"), "--user", "verify", unit], env=home, capture_output=True)
    assert (verified.returncode, verified.stdout, verified.stderr) == (0, b"", b"")

    (tmp_path / "chatmend").mkdir()
    (tmp_path / "chatmend/config.yaml").write_text(f"upstream: {mock.url}\nport: 0")
    command = re.sub("%[hE]", str(tmp_path), re.search("ExecStart=(.*)", unit.read_text())[1]).split()
    with subprocess.Popen(command, env=home, stdout=subprocess.PIPE) as process:
        url = json.loads(process.stdout.readline())["url"]
        works = answers(f"{url}/v1/models")
        process.terminate()
    assert (works, process.returncode) == (True, 0)


def test_compose(tool):
    command = [tool("docker-compose"), "-f", DEPLOY / "compose/compose.yaml", "--profile", "*"]
    services = json.loads(output(*command, "config", "--format", "json"))["services"]
    assert loaded(services["chatmend"]["environment"]).upstream == "http://llama-server:8080/v1"
    assert (services["valkey"]["profiles"], loaded(services["chatmend"]["environment"]).store) == (["valkey"], None)
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    mounts = [volume for name in ("prometheus", "grafana") for volume in services[name]["volumes"]]
    assert [(ROOT / mount["source"]).exists() for mount in mounts if mount["type"] == "bind"] == [True] * 3


def test_the_workflows(tool):
    assert output(tool("actionlint"), *ROOT.glob(".github/workflows/*.yml")) == ""


def test_the_images_health_check(serve):
    ports = [serve().port, free_port()]
    runs = [
        subprocess.run([sys.executable, "-m", "proxy.healthcheck"], env=clean_environment(CHATMEND_PORT=str(p)))
        for p in ports
    ]
    assert [run.returncode for run in runs] == [0, 1]
