"""The keys and values of format 1. A later release has to go on reading these."""

import hashlib
import secrets
from typing import Any, NamedTuple

import orjson

from proxy import codec
from proxy.learning.entry import CureEntry
from proxy.learning.memory import KEY_PREFIX
from proxy.learning.reach import Reach
from proxy.repair.plan import check_overrides

from .backend import Key
from .migration import migrated

MARKS: Key = "marks", b"forgotten"
_MAX_MARKS = 128


class Subject(NamedTuple):
    """What some cures were learned for."""

    upstream: str  # its URL, since its name can mean another in each process
    api: str
    model: str
    owner: str | None = None  # the name of an API key's entry or of a conversation; None for what everyone shares

    @property
    def reach(self) -> Reach:
        return "model" if self.owner is None else "key" if self.owner.startswith(KEY_PREFIX) else "conversation"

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
    reach = {"shared": subject.reach == "model", "for_key": subject.reach == "key"}
    times = {"changed": entry.changed, "rules_changed": entry.rules_changed, "recheck_at": entry.recheck_at}
    return codec.encode({**about, **reach, **learned, "guessed": sorted(entry.guessed), **times})


def read_cures(value: bytes) -> tuple[Subject, CureEntry] | None:
    """Return None for what this version cannot use, such as a newer rule. The owner comes back without its digest."""
    held = _object(value)
    try:
        for overrides in (*held["cures"].values(), *held["set_aside"].values()):
            check_overrides(overrides)
        owner = None if held["shared"] else KEY_PREFIX if held.get("for_key") else ""
        subject = Subject(str(held["upstream"]), str(held["api"]), str(held["model"]), owner)
        served = tuple(name.encode("latin-1") for name in held["served"])
        guessed, changed = frozenset(map(str, held.get("guessed", ()))), float(held["changed"])
        recheck_at, times = _times(held.get("recheck_at", {})), _times(held["rules_changed"])
        entry = CureEntry(held["cures"], held["set_aside"], served, guessed, recheck_at, changed, times)
        return subject, entry if "recheck_at" in held else migrated(entry, owner is None, held.get("settled", ()))
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def _times(by_rule: dict[str, Any]) -> dict[str, float]:
    return {rule: float(when) for rule, when in by_rule.items()}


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
