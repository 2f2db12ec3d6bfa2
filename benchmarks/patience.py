"""Whether real agents outwait a silent local server, directly and under `chatmend run`. It takes six minutes."""

import contextlib
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import table
from tests.e2e.test_run import DONE, RUN, give_provider, posts
from tests.support.agents import all_done, one_turn, place
from tests.support.isolated import run_isolated
from tests.support.mock import Mock

SILENT_SECONDS = 330


def slow_server(mock, is_before_headers):
    """A mock's handler. Only the first request is slow, so that an agent's retry shows that it gave up."""

    def handler(request):
        if posts(mock)[:1] == [request]:
            if not is_before_headers:
                request.start()
                request.start = lambda *_: None
            time.sleep(SILENT_SECONDS)
        all_done(request)

    return handler


def outcome(agent, is_before_headers, is_direct):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Mock()) as mock:
        give_provider(agent, Path(folder), mock.url)
        mock.handler, started = slow_server(mock, is_before_headers), time.monotonic()
        command = [*([] if is_direct else [*RUN, "--agent", agent, "--"]), *one_turn(agent, "Say it")]
        options = place(Path(folder), OWN_KEY="own-key")
        try:
            output = run_isolated(command, mock.port, timeout=2 * SILENT_SECONDS, **options)
        except subprocess.TimeoutExpired:
            return "hangs"
        has_waited = "All done." in output and time.monotonic() - started > SILENT_SECONDS
        return "waits" if has_waited and len(posts(mock)) == 1 else "gives up"


def main():
    ways = [(is_before_headers, is_direct) for is_before_headers in (True, False) for is_direct in (True, False)]
    with ThreadPoolExecutor(len(DONE) * len(ways)) as threads:
        runs = {agent: [] for agent in DONE}
        for agent, own in runs.items():
            for way in ways:
                own.append(threads.submit(outcome, agent, *way))
                time.sleep(3)  # Twenty agents that start at once would slow each other down.
        rows = [[agent, *(each.result() for each in own)] for agent, own in runs.items()]
    print(table(["Agent", "No headers, direct", "With chatmend", "No content, direct", "With chatmend"], rows))


if __name__ == "__main__":
    main()
