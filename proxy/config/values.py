"""The kinds of value that settings take, each read the way that people write it."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from proxy.apis import APIS
from proxy.errors import unknown
from proxy.repair.plan import check_overrides

_YES, _NO = ("true", "on", "yes"), ("false", "off", "no", "none", "null", "")
_UNITS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|sec|min|[smhd]) ?")
_HOST_AND_PORT = re.compile(r"(?P<host>\[[\da-f:]+\]|[\w.-]+)(:(?P<port>\d+))?(/.*)?", re.IGNORECASE)
_STORE_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss"}
_HEADER_NAME = re.compile(r"[a-zA-Z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "connection", "expect", "upgrade")


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return _word(value) if isinstance(value, str) else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):  # which Python would take for 1 or 0
        raise ValueError("must be a number")
    return _stripped(value)


def _seconds(value: Any) -> Any:
    if isinstance(value, str) and _word(value) and not _SPAN.sub("", _word(value)):
        return sum(float(count) * _UNITS[unit] for count, unit in _SPAN.findall(_word(value)))
    return _number(value)


def _delay(value: Any) -> Any:
    return 0 if _word(value) in _NO else _seconds(value)


def _size(value: Any) -> Any:
    return f"{value.strip()}B" if isinstance(value, str) and _word(value).endswith("i") else _number(value)


def _unless_off(value: Any) -> Any:
    if _word(value) in _YES:
        raise ValueError("takes a value, and cannot just be switched on")
    return None if _word(value) in _NO else _stripped(value)


def _path_unless_off(value: Any) -> Any:
    return _unless_off({"0": "off", "1": "on"}.get(_word(value), value))


def threshold(when_on: int) -> BeforeValidator:
    return BeforeValidator(lambda value: when_on if _word(value) in _YES else 0 if _word(value) in _NO else value)


def _url_or_name(text: str) -> str:
    text = text.strip()
    if re.match(r"\w+://[^/?]*\s", text):
        raise ValueError("the URL has a space in its host or port")
    address = None if "://" in text else _HOST_AND_PORT.fullmatch(text)
    if address is None or not (address["port"] or "." in address["host"] or address["host"] == "localhost"):
        return text
    # Only a host that is plainly near gets http, which would send a key in the clear.
    return f"http://{text}" if address["port"] != "443" and _is_near(address["host"]) else text


def _is_near(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_private
    except ValueError:
        return "." not in host or host.endswith((".local", ".localhost", ".internal"))


def _rules(value: dict[str, Any]) -> dict[str, Any]:
    check_overrides(value)
    return value


def _words(value: Any) -> tuple[str, ...]:
    """A list, or names with commas or spaces between them."""
    names = value if isinstance(value, list | tuple) else re.findall(r"[^\s,\[\]\"']+", _word(value))
    return () if value is None or _word(value) in _NO else tuple(map(_word, names))


def _hosts(value: Any) -> tuple[str, ...]:
    """People paste a URL, and only its host's name counts."""
    hosts = tuple(re.sub(r"^\w+://|\.?(:\d+)?/*$", "", each) for each in _words(value))
    for each in hosts:
        if not re.fullmatch(r"(\*\.)?[\w-]+(\.[\w-]+)*", each):
            raise ValueError(f"{each!r} is not a host's name, such as proxy.example.com or *.example.com")
    return hosts


def _apis(value: Any) -> tuple[str, ...]:
    if _word(value) in ("all", *_YES):
        return tuple(APIS)
    for name in (chosen := _words(value)):
        if name not in APIS:
            raise ValueError(unknown("API", name, APIS))
    return chosen


def _store(value: Any) -> Any:
    """Its errors quote nothing, because a URL can hold a password."""
    if _word(value) == "memory" or not isinstance(place := _path_unless_off(value), str | Path):
        return None if _word(value) in ("memory", "0", *_NO) else value
    scheme, is_url, rest = str(place).partition("://")
    if is_url and scheme.lower() in _STORE_SCHEMES:
        return f"{_STORE_SCHEMES[scheme.lower()]}://{rest}"
    if is_url or re.match(r"(rediss?|valkeys?)(:|//)|[^/\\]*:(\d+\Z|.*@)", scheme, re.IGNORECASE):
        raise ValueError("must be a file's path, or a URL that starts with redis:// or rediss://")
    return str(place)


def _header_name(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING_HEADERS:
        raise ValueError(f"{name!r} is not a header that can be set")
    return name.lower()


def _header_value(value: str) -> str:
    if not value.strip().isprintable():
        raise ValueError("holds a line break or another control character")
    return value.strip()


ANY_CASE = BeforeValidator(_lower)
MAY_BE_OFF = BeforeValidator(_unless_off)
WARN_IS_WARNING = BeforeValidator(lambda value: "warning" if _word(value) == "warn" else _lower(value))

Name = Annotated[str, BeforeValidator(_stripped)]
Switch = Annotated[bool, BeforeValidator(_stripped)]
UrlOrName = Annotated[str, AfterValidator(_url_or_name)]
Rules = Annotated[dict[str, Any], AfterValidator(_rules)]
Apis = Annotated[tuple[str, ...], BeforeValidator(_apis)]
Hosts = Annotated[tuple[str, ...], BeforeValidator(_hosts)]
StorePlace = Annotated[str | None, BeforeValidator(_store)]
HeaderName = Annotated[Name, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_number)]
Port = Annotated[int, Field(ge=0, le=65535), BeforeValidator(_number)]
Threshold = Annotated[int, Field(ge=0)]  # 0 is off
Delay = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_delay)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_seconds)]
Size = Annotated[ByteSize, Field(gt=0), BeforeValidator(_size)]
OptionalPath = Annotated[Annotated[Path, AfterValidator(Path.expanduser)] | None, BeforeValidator(_path_unless_off)]
