"""Starting chatmend in a process of its own.

Importing it takes over a second, and the tests start it hundreds of times. So a quick run forks each process from one
that has imported it already. Anything else, CI included, starts a new interpreter each time.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_forking = None


def fork_from_now_on():
    global _forking
    _forking = multiprocessing.get_context("forkserver")
    _forking.set_forkserver_preload([__name__, "proxy.cli", "proxy.server.process", "proxy.server.routes"])


def with_usual_signals():
    """Tests that were started in the background ignore these, and their children would too."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def start(arguments, env, stdin, stdout, stderr, cwd=None):
    """The three streams are paths. Returns a Popen, or something as good."""
    arguments = list(map(str, arguments))
    if _forking and not any(name.startswith("PYTHON") and env[name] != os.environ.get(name) for name in env):
        return _Forked(arguments, env, stdin, stdout, stderr, cwd or os.getcwd())
    with open(stdin) as given, open(stdout, "a") as out, open(stderr, "a") as errors:
        command = [sys.executable, "-m", "proxy", *arguments]
        streams = {"stdin": given, "stdout": out, "stderr": errors}
        return subprocess.Popen(command, env=env, cwd=cwd, preexec_fn=with_usual_signals, **streams)


def run(arguments, env, stdin=b"", cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        given, out, errors = (Path(folder, name) for name in ("in", "out", "errors"))
        given.write_bytes(stdin)
        process = start(arguments, env, given, out, errors, cwd)
        try:
            status = process.wait(120)
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, out.read_bytes(), errors.read_bytes())


class _Forked:
    def __init__(self, *arguments):
        self._process = _forking.Process(target=_become_chatmend, args=arguments)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("chatmend", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _become_chatmend(arguments, env, stdin, stdout, stderr, cwd):
    from proxy.cli import main

    with_usual_signals()
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, (path, mode) in enumerate([(stdin, "r"), (stdout, "a"), (stderr, "a")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    sys.stdin = open(0)  # noqa: SIM115
    main(arguments, prog_name="chatmend")
