"""Installed outside the checkout, as a user would. Needs a package index, so it runs with the judges."""

import shutil
import subprocess
import sys

import pytest

from tests.support.llama import TOOLS_FOLDER
from tests.support.running import ROOT, clean_environment


@pytest.mark.skipif(not TOOLS_FOLDER.exists(), reason="downloads packages; runs after `make judges`")
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_after_installing(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=clean_environment(), check=True, stdout=subprocess.PIPE).stdout

    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        (package,) = tmp_path.glob("dist/*.whl")
    else:
        run("git", "clone", "-q", ROOT, "clone")
        package = f"git+{(tmp_path / 'clone').as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "-q", "--no-compile", package)
    assert b"200 x-chatmend-repairs: empty-assistant=12" in run("venv/bin/chatmend", "demo")
    shutil.rmtree(tmp_path / "venv")
