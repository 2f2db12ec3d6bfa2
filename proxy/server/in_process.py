"""The whole proxy on a thread of the caller's own process."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from proxy.config import settings_from

from .process import Server


@contextmanager
def run_in_thread(settings: Mapping[str, Any]) -> Iterator[str]:
    server = Server(settings_from({"port": 0, **settings}, os.environ), os.environ)
    server.services.start()
    thread = threading.Thread(target=server.run, args=(server.sockets,), name="chatmend", daemon=True)
    thread.start()
    try:
        yield f"{server.url}/v1"
    finally:
        server.stop_at_once()
        thread.join()
