"""Installed outside the checkout, as a user would. Needs a package index, so it runs with the judges."""

import shutil
import subprocess
import sys

import pytest

from tests.support.llama import TOOLS_FOLDER
from tests.support.running import ROOT, clean_environment


@pytest.mark.skipif(not TOOLS_FOLDER.exists(), reason="downloads packages; runs after `make judges`")
@pytest.mark.parametrize("source", ["wheel", "pipx in a clone"])
def test_it_works_after_installing(tmp_path, mock, source):
    def run(*command, cwd=tmp_path):
        places = {"PIPX_HOME": "venv", "PIPX_BIN_DIR": "venv/bin", "PIPX_MAN_DIR": "man", "XDG_STATE_HOME": "state"}
        env = clean_environment(**{name: str(tmp_path / folder) for name, folder in places.items()})
        return subprocess.run(command, cwd=cwd, env=env, check=True, stdout=subprocess.PIPE).stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        run(sys.executable, "-m", "venv", "venv")
        run("venv/bin/pip", "install", "-q", "--no-compile", *tmp_path.glob("dist/*.whl"))
    else:
        run("git", "clone", "-q", ROOT, "clone")
        run(sys.executable, "-m", "pipx", "install", ".", cwd=tmp_path / "clone")
        shutil.rmtree(tmp_path / "clone")
    assert b"200 x-chatmend-repairs: empty-assistant=12" in run("venv/bin/chatmend", "demo")
    page = "import httpx, os; print(httpx.get(os.environ['OPENAI_BASE_URL'].replace('v1', '_chatmend/')).text)"
    assert b"keepingPlace" in run("venv/bin/chatmend", "run", "--upstream", mock.url, "--", sys.executable, "-c", page)
    shutil.rmtree(tmp_path / "venv")
