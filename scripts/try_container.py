"""Run a built container with CHATMEND_UPSTREAM alone, in front of a mock. For check_image.sh."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.messages import looping, roles
from tests.support.mock import Mock
from tests.support.running import CHAT, answers, eventually

URL = "http://127.0.0.1:8484"


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [each for path in lists for child in path.read_text().split() for each in (int(child), *descendants(child))]


def main(container, *buildah):
    inspected = json.loads(subprocess.check_output([*buildah, "inspect", container]))
    config, mock = inspected["Docker"]["config"], Mock()
    run = [*buildah, "run", "--env", f"CHATMEND_UPSTREAM={mock.url}", container, "--"]
    health_check = [*run, *config["Healthcheck"]["Test"][1:]]
    assert subprocess.run(health_check, stderr=subprocess.DEVNULL).returncode != 0, "port 8484 is in use"

    process = subprocess.Popen([*run, *config["Entrypoint"], *config["Cmd"]], stdin=subprocess.DEVNULL)
    try:
        eventually(lambda: answers(URL + "/healthz"), 60)
        subprocess.run(health_check, check=True)
        reply = httpx.post(URL + CHAT, json=looping(), trust_env=False)
        assert (reply.status_code, roles(mock.last.json)) == (200, "uat")
        server = descendants(process.pid)[-1]
        assert Path(f"/proc/{server}").stat().st_uid == 65532
        root = subprocess.check_output([*buildah, "mount", container], text=True).strip()
        assert subprocess.check_output(["find", root, "-xdev", "-uid", "65532"]) == b"", "it wrote to its root"
    finally:
        os.kill(descendants(process.pid)[-1], signal.SIGTERM)
    assert process.wait(20) == 0
    print(f"The container repaired a request as user {config['User']}: {reply.headers['x-chatmend-repairs']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
