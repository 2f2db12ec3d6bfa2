"""Starting each proxy under test in front of the mock, and reading what it has used."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.running import ROOT, answers, clean_environment, free_port, memory_mb, raw_request, read_until, stop

LITELLM = "litellm[proxy]==1.108.22"
LITELLM_HOME = ROOT / ".tools/litellm"
PROFILES = ("generic", "deepseek", "mistral")
KEY = "sk-benchmark-only-0123456789abcdef"
HEADERS = f"Content-Type: application/json\r\nAuthorization: Bearer {KEY}\r\n".encode()
NGINX = """
daemon off; master_process off; pid {folder}/pid; error_log {folder}/errors; worker_rlimit_nofile 8192;
events {{ worker_connections 4096; }}
http {{
  access_log off; client_max_body_size 64m; client_body_buffer_size 8m;
  client_body_temp_path {folder}; proxy_temp_path {folder};
  fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
  upstream mock {{ server 127.0.0.1:{upstream}; keepalive 64; }}
  server {{
    listen 127.0.0.1:{port} backlog=2048;
    location / {{
      proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""


def chatmend(program=(sys.executable, "-m", "proxy"), **settings):
    """Each profile is an upstream of that name."""

    def start(folder, port, upstream):
        upstreams = {name: {"url": f"http://127.0.0.1:{upstream}", "profile": name} for name in PROFILES}
        config = {"upstreams": upstreams, "port": port, **settings}
        (path := folder / f"chatmend-{port}.yaml").write_text(json.dumps(config))
        return [*program, "serve", "--config", path], {}

    return start


def nginx(folder, port, upstream):
    (folder / "nginx.conf").write_text(NGINX.format(folder=folder, port=port, upstream=upstream))
    return ["nginx", "-c", folder / "nginx.conf", "-e", folder / "errors"], {}


def litellm(folder, port, upstream):
    if not (LITELLM_HOME / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", LITELLM_HOME], check=True)
        subprocess.run([LITELLM_HOME / "bin/pip", "install", "-q", LITELLM], check=True)
    openai = {"model": "openai/m", "api_base": f"http://127.0.0.1:{upstream}/v1", "api_key": "x"}
    anthropic = {**openai, "model": "anthropic/m", "api_base": f"http://127.0.0.1:{upstream}"}
    models = {"chat": openai, "responses": openai, "messages": anthropic}  # so that it translates nothing
    listed = [{"model_name": name, "litellm_params": model} for name, model in models.items()]
    config = {"model_list": listed, "general_settings": {"master_key": KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    # Without these it downloads its tables.
    local = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES", "AUTOROUTER_PRESETS"]
    flags = ["--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    return [LITELLM_HOME / "bin/litellm", *flags], {f"LITELLM_LOCAL_{name}": "True" for name in local}


PROXIES = {"nginx": nginx, "LiteLLM": litellm}


class Peer:
    def __init__(self, name, starter, folder, upstream):
        self.name, self.port, self.process, self.start_seconds = name, upstream, None, None
        self.has_profiles = name not in ("direct", *PROXIES)
        if starter is None:
            return
        self.port = free_port()
        command, env = starter(folder, self.port, upstream)
        started = time.perf_counter()
        with open(folder / f"{name}.log", "wb") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=clean_environment(**env))
        while not self._serves():
            if self.process.poll() is not None or time.perf_counter() - started > 180:
                self.close()
                raise SystemExit(f"{name} did not start:\n{(folder / f'{name}.log').read_text()[-2000:]}")
            time.sleep(0.01)
        self.start_seconds = time.perf_counter() - started
        if self.has_profiles:  # as if scraped, which loads the rest of it
            assert answers(f"http://127.0.0.1:{self.port}/metrics")

    def prefix(self, profile):
        return f"/{profile}" if self.has_profiles and profile != "generic" else ""

    def processor_seconds(self):
        """User and system time of all its threads, from Linux's clock for that process."""
        return time.clock_gettime(~self.process.pid << 3 | 2) if self.process else 0

    def peak_mb(self):
        return memory_mb(self.process.pid) if self.process else None

    def close(self):
        if self.process:
            stop(self.process)

    def _serves(self):
        body = b'{"model":"chat","messages":[{"role":"user","content":"hi"}]}'
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=120) as sock:
                sock.sendall(raw_request(body, headers=HEADERS))
                return read_until(sock, b"\r\n").startswith(b"HTTP/1.1 200")
        except OSError:
            return False


def machine():
    model = next(
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith(("model name", "CPU part"))
    )
    return f"{os.cpu_count()} cores of {model.partition(': ')[2]}, Python {sys.version.split()[0]}"
