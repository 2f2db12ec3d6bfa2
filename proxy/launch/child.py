"""Running a command as though the shell had started it. It shares our terminal and our process group."""

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

# A terminal sends these to its whole process group, and an agent that gets Ctrl-C twice exits.
_FROM_A_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP}
_PASSED_ON = {*_FROM_A_TERMINAL, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1


class Child:
    """Start it before any thread, so that all of them leave signals to `wait`. Raises OSError."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        signal.signal(signal.SIGCHLD, lambda *_: None)  # some systems drop a signal that has no handler
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)

        def prepare() -> None:
            if prctl:  # if we are killed outright, it does not go on without its proxy
                prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        self._process = subprocess.Popen(words, env=environment, close_fds=False, preexec_fn=prepare)

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""
        pid = self._process.pid
        while True:
            number, sender = _next_signal()
            if number == signal.SIGCHLD:
                changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
                if changed and not os.WIFSTOPPED(status):
                    self._process.returncode = os.waitstatus_to_exitcode(status)
                    return self._process.returncode
                if changed and _has_terminal():  # the shell watches us, and takes the terminal back only if we stop
                    os.kill(os.getpid(), signal.SIGSTOP)
                    os.kill(pid, signal.SIGCONT)
            elif sender != pid and (sender or number not in _FROM_A_TERMINAL):
                os.kill(pid, number)


def exit_like(status: int) -> NoReturn:
    """A shell's loop stops at Ctrl-C only if the signal itself ended the command."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    raise SystemExit(status if status >= 0 else 128 - status)


def _next_signal() -> tuple[int, int]:
    """And the process that sent it: 0 for the terminal, or where the system does not say."""
    if sys.platform == "darwin":
        return signal.sigwait(_AWAITED), 0
    found = signal.sigwaitinfo(_AWAITED)
    return found.si_signo, found.si_pid or -(found.si_code <= 0)  # a sender outside our container has no number


def _has_terminal() -> bool:
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
