"""The terminal, signals, output and exit status are the command's."""

import contextlib
import os
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import eventually, on_linux
from tests.support.terminal import CTRL_C, CTRL_Z, Terminal

# Says which signals it gets, and shows on each line of input that the proxy still answers.
LISTENER = """
import os, signal, sys, urllib.request
for name in "INT", "TERM", "HUP", "QUIT", "USR1":
    signal.signal(getattr(signal, "SIG" + name), lambda number, _: os.write(1, b"got %d\\n" % number))
print("ready", os.getpid(), flush=True)
for line in sys.stdin:
    if line.startswith("suspend"):
        os.kill(os.getpid(), signal.SIGSTOP)
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/models")
    print("answered", line.strip(), reply.status, flush=True)
"""


@pytest.fixture
def listener(run, mock):
    (run.home / "listener.py").write_text(LISTENER)
    return run.command("--upstream", mock.url, "--", sys.executable, run.home / "listener.py")


@contextlib.contextmanager
def started(command, run, **options):
    with subprocess.Popen(command, env=run.env, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_input_output_and_status_are_the_commands(run, mock):
    done = run("--upstream", mock.url, "sh", "-c", "cat; echo oops >&2; exit 7", stdin="typed")
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (7, "typed", "oops")


@pytest.mark.parametrize("name", ["INT", "TERM", "KILL", "SEGV", "PIPE"])
def test_a_signal_that_ends_the_command_ends_chatmend_after_its_last_words(run, mock, name):
    done = run("--upstream", mock.url, "--", "sh", "-c", f"ulimit -c 0; kill -{name} $$")
    assert (done.returncode, "Log: " in done.stderr) == (-getattr(signal, f"SIG{name}"), True)


def test_the_command_keeps_its_open_files_and_limits(run, mock):
    inner = shlex.join(run.command("--upstream", mock.url, "--", "sh", "-c", "ulimit -Sn; cat <&5"))
    done = subprocess.run(["bash", "-c", f"ulimit -Sn 333; {inner} 5<<<five"], env=run.env, capture_output=True)
    assert done.stdout == b"333\nfive\n"
    assert subprocess.run(["bash", "-c", f"{inner} 5<<<five 2>&-"], env=run.env, capture_output=True).returncode == 0


@pytest.mark.parametrize(("name", "status"), [("absent", 127), ("./plain.txt", 126)])
def test_a_command_that_cannot_start(run, mock, name, status):
    (run.home / "plain.txt").touch()
    done = run("--upstream", mock.url, "--", name)
    assert (done.returncode, done.stderr.count("\n"), done.stderr.startswith(f"chatmend: {name}: ")) == (
        status,
        1,
        True,
    )


@on_linux
def test_a_signal_to_chatmend_is_passed_on_and_the_proxy_stays(run, listener):
    with started(listener, run, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdout.readline()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
            process.send_signal(number)
            assert process.stdout.readline() == f"got {number}\n"
        assert (process.communicate("a\n")[0], process.returncode) == ("answered a 200\n", 0)


def test_ctrl_c_reaches_the_command_once(run, listener):
    with contextlib.closing(Terminal()) as terminal, started(listener, run, **terminal.options):
        terminal.wait_for("ready")
        for count in range(1, 6):
            terminal.type(f"{CTRL_C}{count}\n")
            terminal.wait_for(f"answered {count} 200")
            assert terminal.screen.count("got 2") == count


@pytest.mark.parametrize("keys", [CTRL_Z, "suspend\n"], ids=["by the terminal", "by itself"])
def test_a_suspended_command_gives_the_shell_back_and_goes_on(run, listener, keys):
    with contextlib.closing(Terminal()) as terminal, started(["bash", "--norc"], run, **terminal.options):
        terminal.type(shlex.join(listener) + "\n")
        terminal.wait_for("ready")
        terminal.type(keys)
        terminal.wait_for("Stopped")
        terminal.type("echo back$((1+1)); fg; echo status $?\n")
        terminal.wait_for("back2")
        terminal.type("again\n")
        terminal.wait_for("answered again 200")
        terminal.type("\x04")
        terminal.wait_for("status 0")


@on_linux
def test_the_command_does_not_outlive_a_killed_chatmend(run, mock):
    command = run.command("--upstream", mock.url, "--", "sh", "-c", "echo $$; exec sleep 60")
    with started(command, run, stdout=subprocess.PIPE) as process:
        sleeper = Path(f"/proc/{int(process.stdout.readline())}/cwd")
        assert sleeper.exists()
    eventually(lambda: not sleeper.exists())


def test_logs_are_private_and_the_oldest_go(run, mock):
    (folder := run.home / "state/chatmend/logs").mkdir(parents=True)
    for name in ("mine.log", *(f"run-2001{number:02}.log" for number in range(30))):
        (folder / name).touch()
    log = Path(run("--upstream", mock.url, "true", XDG_STATE_HOME=str(run.home / "state")).stderr.split()[-1])
    assert (log.parent, stat.S_IMODE(log.stat().st_mode), "/_chatmend/" in log.read_text()) == (folder, 0o600, True)
    assert sorted(os.listdir(folder))[:2] == ["mine.log", "run-200111.log"]


def test_a_log_goes_where_it_can(run, mock):
    assert run("--upstream", mock.url, "--log-file", "a.log", "true").stderr.endswith("Log: a.log\n")
    assert "--log-file: no/a.log: No such file" in run("--upstream", mock.url, "--log-file", "no/a.log", "true").stderr
    homeless = run("--upstream", mock.url, "true", HOME="/dev/null", TMPDIR=str(run.home))
    assert f"Log: {run.home}/chatmend-run-" in homeless.stderr
    assert run("--upstream", mock.url, "--log-file", "/dev/full", "true").returncode == 0
