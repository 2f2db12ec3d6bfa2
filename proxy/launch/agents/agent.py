"""What chatmend needs of a known agent: where it sends its requests today, and how to send them to the proxy instead.

An agent's files are never edited, and no key or token is put in a flag, where other users could read it.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, ClassVar

import click

from proxy import headers
from proxy.apis.api import Api
from proxy.codec import object_in
from proxy.config import ConfigError

from ..command import Command, Redirect

NEW_PROVIDER = "chatmend"
TOKEN_VARIABLE = "VIA_CHATMEND_KEY"  # not CHATMEND_*, which would stop any chatmend that the agent runs
TOKEN_HEADER = headers.TOKEN_HEADER.decode()
_MAX_SECONDS = 120
_MAX_QUOTED = 500
_MAX_OUTPUT_TOKENS = 32_000


@dataclass(frozen=True)
class Configured:
    urls: dict[str, str] = field(default_factory=dict)  # by the provider's name
    chosen: str | None = None  # the provider that it would use
    model: str | None = None  # that it would use there
    has_context: bool = False  # the user has told it that model's size
    apis: dict[str, str] = field(default_factory=dict)  # by provider, for an agent that speaks several
    tied_to: str | None = None  # the only provider under which it will resume the session that is asked for


@dataclass(frozen=True)
class Target:
    url: str  # the proxy's address
    base: str  # its base URL for OpenAI's APIs
    api: Api
    provider: str | None  # the agent's own for this upstream; None asks for a new one
    token: str | None  # set if chatmend holds the key, as it always does for a new provider
    model: str | None
    context: int | None
    is_context_chosen: bool  # with --context, so it wins over the agent's settings
    patience: int | None  # the milliseconds of silence to allow, unless the user has set a limit

    @property
    def max_output(self) -> int:
        return min(_MAX_OUTPUT_TOKENS, self.context // 4) if self.context else _MAX_OUTPUT_TOKENS


class Agent(ABC):
    title: ClassVar[str]
    apis: ClassVar[tuple[str, ...]]  # with a new provider; the first is its usual one
    why_silent: ClassVar[str]  # what else can keep its requests from the proxy
    uses_sdk_keys: ClassVar[bool] = False  # they are then for its base URL, which may come from its files
    refused_flags: ClassVar[Mapping[str, str]] = {}  # each with the reason

    def __init__(self, command: Command, environment: Mapping[str, str]) -> None:
        self.command, self.environment = command, environment
        self._complaint = ""  # the end of what it last wrote to standard error

    @abstractmethod
    def ask(self, wanted: str | None) -> Configured:
        """Its settings, as it resolves them itself. `wanted` is our name for the upstream's provider, if it has one."""

    @abstractmethod
    def redirect(self, configured: Configured, to: Target) -> Redirect: ...

    def takes_token(self, provider: str) -> bool:
        """Whether this provider of its own can be made to send the proxy's token."""
        return True

    def own_model(self) -> str | None:
        """The one that the user gave the agent itself, as a new provider would have to declare it."""
        return self.command.value_of("-m", "--model")

    def unsure(self, why: str) -> ConfigError:
        said = f" It said: {self._complaint}" if self._complaint else ""
        return ConfigError(
            f"cannot be sure where {self.title} sends its key: {why}. Put that right, or use `chatmend serve`.{said}"
        )

    def output_of(
        self, *arguments: str, variables: Mapping[str, str] | None = None, folder: str | None = None
    ) -> bytes:
        # A file, because some agents exit before a pipe has taken all that they wrote.
        with tempfile.TemporaryFile() as out:
            with self._running(arguments, variables, out, folder) as process:
                process.communicate()
            out.seek(0)
            return out.read()

    def answers_to(self, arguments: Sequence[str], *questions: Mapping[str, Any]) -> dict[Any, Any]:
        """For an agent that speaks lines of JSON. By `id`, with none for a question that it ended without answering."""
        answers, awaited = {}, {each["id"] for each in questions if "id" in each}
        with self._running(arguments, None, subprocess.PIPE) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError):  # it may have answered, and ended, already
                os.write(process.stdin.fileno(), b"".join(json.dumps(each).encode() + b"\n" for each in questions))
            for answer in map(object_in, process.stdout):
                if isinstance(answer.get("id"), str) and answer["id"] in awaited:
                    answers[answer["id"]] = answer
                if answers.keys() == awaited:
                    break
        return answers

    @contextlib.contextmanager
    def _running(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str] | None,
        out: IO[bytes] | int,
        folder: str | None = None,
    ) -> Iterator["subprocess.Popen[bytes]"]:
        """In a session of its own, so that it cannot take the terminal, and ends with all that it started."""

        def end() -> None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

        errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            process = subprocess.Popen(
                [*self.command.program, *arguments],
                env={**self.environment, **(variables or {})},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )
        except OSError as error:
            errors.close()
            raise ConfigError(f"{self.command.program[0]}: {error.strerror}") from None
        limit = threading.Timer(_MAX_SECONDS, end)
        with errors, process:
            try:
                limit.start()
                yield process
            finally:
                limit.cancel()
                limit.join()  # no thread may be left when the command starts
                end()
                errors.seek(0)
                self._complaint = " ".join(click.unstyle(errors.read().decode(errors="replace")).split())[-_MAX_QUOTED:]


def route(url: str, to: Target) -> dict[str, str]:
    """For our hook inside an agent, which sends what is under `url` to the proxy."""
    stem, token = url.partition("?")[0].rstrip("/").removesuffix("/v1"), {TOKEN_HEADER: to.token} if to.token else {}
    return {"VIA_CHATMEND_ROUTE": json.dumps({"stem": stem, "proxy": to.url, "headers": token})}


def merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return {**old, **{key: merged(old.get(key), value) for key, value in new.items()}}


def urls_among(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: url for name, url in values.items() if isinstance(url, str) and "://" in url}


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
