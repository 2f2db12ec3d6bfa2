"""The logger of all modules. In another's program, it sets nothing up."""

import logging
from typing import Any

import structlog


class _Log:
    """Events go to structlog once that is configured, and until then to the standard logger `chatmend`."""

    def __init__(self) -> None:
        self._structured = structlog.get_logger()
        self._standard = structlog.wrap_logger(
            logging.getLogger("chatmend"),
            processors=[structlog.stdlib.filter_by_level, structlog.processors.KeyValueRenderer(key_order=["event"])],
            wrapper_class=structlog.stdlib.BoundLogger,
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._structured if structlog.is_configured() else self._standard, name)


log = _Log()
