"""The keys and values of format 1. A later release has to go on reading these."""

import hashlib
import secrets
from typing import Any, NamedTuple

import orjson

from proxy import codec
from proxy.learning.entry import CureEntry
from proxy.repair.plan import check_overrides

from .backend import Key

MARKS: Key = "marks", b"forgotten"
_MAX_MARKS = 128


class Subject(NamedTuple):
    """What some cures were learned for."""

    upstream: str  # its URL, since its name can mean another in each process
    api: str
    model: str
    conversation: str | None = None  # with its caller's digest in front; None for what all conversations share

    @property
    def key(self) -> Key:
        return "cures", hashlib.sha256(codec.encode(tuple(self))).digest()


def server_key(upstream: str) -> Key:
    return Subject(upstream, "", "").key


def write_server(upstream: str, server: bytes) -> bytes:
    return orjson.dumps({"upstream": upstream, "server": server.decode("latin-1")})


def read_server(value: bytes) -> bytes:
    server = _object(value).get("server")
    return server.encode("latin-1", "replace") if isinstance(server, str) else b""


def write_cures(subject: Subject, entry: CureEntry) -> bytes:
    about = {"upstream": subject.upstream, "api": subject.api, "model": subject.model}
    served = [name.decode("latin-1") for name in entry.served]
    learned = {"cures": entry.cures, "set_aside": entry.set_aside, "served": served}
    learned |= {"settled": sorted(entry.settled), "guessed": sorted(entry.guessed)}
    times = {"changed": entry.changed, "rules_changed": entry.rules_changed}
    return codec.encode({**about, "shared": subject.conversation is None, **learned, **times})


def read_cures(value: bytes) -> tuple[Subject, CureEntry] | None:
    """None for what this version cannot use, such as an entry with a newer rule. Its conversation comes back blank."""
    held = _object(value)
    try:
        for overrides in (*held["cures"].values(), *held["set_aside"].values()):
            check_overrides(overrides)
        served = tuple(name.encode("latin-1") for name in held["served"])
        subject = Subject(str(held["upstream"]), str(held["api"]), str(held["model"]), None if held["shared"] else "")
        times = {rule: float(when) for rule, when in held["rules_changed"].items()}
        # The first entries of this format have neither.
        settled, guessed = (frozenset(map(str, held.get(key, ()))) for key in ("settled", "guessed"))
        changed = float(held["changed"])
        return subject, CureEntry(held["cures"], held["set_aside"], served, settled, guessed, changed, times)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def is_about(model: str | None, key: Key, value: bytes | None) -> bool:
    """None stands for everything. It holds even for an entry that cannot be used, so that one can be forgotten."""
    return model is None or (key[0] == "cures" and _object(value or b"").get("model") == model)


def read_marks(value: bytes | None) -> dict[str, str | None]:
    """The latest orders to forget, each under a random name."""
    return _object(value or b"")


def with_mark(value: bytes | None, model: str | None) -> bytes:
    marks = [*read_marks(value).items(), (secrets.token_hex(8), model)]
    return orjson.dumps(dict(marks[-_MAX_MARKS:]))


def write_reasoning(text: str) -> bytes:
    return codec.encode(text)


def read_reasoning(value: bytes | None) -> str:
    try:
        text = orjson.loads(value or b'""')
    except orjson.JSONDecodeError:
        return ""
    return text if isinstance(text, str) else ""


def _object(value: bytes) -> dict[str, Any]:
    try:
        held = orjson.loads(value)
    except orjson.JSONDecodeError:
        return {}
    return held if isinstance(held, dict) else {}
