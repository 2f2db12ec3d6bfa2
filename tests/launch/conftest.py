import json
import os
import subprocess
import sys

import pytest

from tests.support import program

SHOW = f"""#!{sys.executable} -S
import json, os, sys
told = json.loads(os.environ.get("TOLD", "{{}}"))
if "app-server" in sys.argv:
    for each in "start", "config":
        print(json.dumps({{"id": each, "result": {{"config": {{"model": None, **told}}}}}}))
elif "status" in sys.argv and "CLAUDE_CONFIG_DIR" in os.environ:
    settings = open(os.environ["CLAUDE_CONFIG_DIR"] + "/settings.json", "rb").read()
    print("Anthropic base URL:", json.loads(settings)["env"]["ANTHROPIC_BASE_URL"])
elif "status" in sys.argv:
    print(os.environ.get("STATUS", "Not logged in"))
elif "debug" in sys.argv:
    print(json.dumps({{"$schema": "", **told}}))
elif "VIA_CHATMEND_QUESTION" in os.environ:
    usual = {{"providers": {{}}, "chosen": "auto", "model": None, "has_context": False, "has_fixed_url": False}}
    print(json.dumps({{**usual, **told}}))
elif "rpc" not in sys.argv:
    print(json.dumps([sys.argv[1:], dict(os.environ)]))
"""


class Run:
    """Runs chatmend with a scratch home, where `show` and each agent's name are a stand-in that prints what it got."""

    def __init__(self, home, kept):
        self.home = self.cwd = home
        for name in ("show", "codex", "claude", "opencode", "hermes", "pi"):
            (home / name).write_text(SHOW)
            (home / name).chmod(0o755)
        self.env = {**kept, "HOME": str(home), "PATH": f"{home}:/usr/bin:/bin"}

    def command(self, *arguments):
        return [sys.executable, "-m", "proxy", "run", *map(str, arguments)]

    def __call__(self, *arguments, stdin="", **variables):
        done = program.run(["run", *arguments], {**self.env, **variables}, stdin.encode(), self.cwd)
        return subprocess.CompletedProcess(arguments, done.returncode, done.stdout.decode(), done.stderr.decode())

    def shown(self, *arguments, **variables):
        """The stand-in's arguments, and the variables that chatmend set, with the proxy's address as URL."""
        done = self(*arguments, **variables)
        assert done.returncode == 0, done.stderr
        log = self.home / done.stderr.rpartition("Log: ")[2].strip()
        url = log.read_text().partition("url='")[2].partition("'")[0]
        words, environment = json.loads(done.stdout.replace(url, "URL"))
        given = {**self.env, **variables}
        ignored = ("no_proxy", "NO_PROXY", "LC_CTYPE")
        return words, {k: v for k, v in environment.items() if given.get(k) != v and k not in ignored}


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path, {name: value for name, value in os.environ.items() if name.startswith("COVERAGE")})
