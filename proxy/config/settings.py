"""Every setting, with its default. config.example.yaml explains them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, model_validator

from proxy.repair.codec import MAX_DEPTH
from proxy.repair.plan import Switches, check_switches, unknown
from proxy.repair.profiles import PROFILES

MIB = 1024 * 1024
# The first segments of paths that chatmend keeps, or that agents and servers use.
RESERVED_NAMES = {
    *("v1", "api", "metrics", "healthz", "readyz", "health", "version", "props", "slots", "apply-template"),
    *("chat", "completions", "embeddings", "models", "responses", "messages", "tokenize", "detokenize"),
}
_HEADER_NAME = re.compile(r"[a-zA-Z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = (
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    "expect",
    "upgrade",
)


class ConfigError(Exception):
    """Its message is one line, and holds no secret."""


def _rules(value: dict[str, Any]) -> dict[str, Any]:
    check_switches(value)
    return value


def _header_name(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in _FRAMING_HEADERS:
        raise ValueError(f"{name!r} is not a header that can be set")
    return name.lower()


def _header_value(value: str) -> str:
    if not value.isprintable():
        raise ValueError("holds a line break or another control character")
    return value.strip()


def _threshold(value: Any) -> Any:
    return 0 if value is None or str(value).lower() in ("off", "false") else value


Rules = Annotated[dict[str, Any], AfterValidator(_rules)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
HeaderValue = Annotated[str, AfterValidator(_header_value)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Size = Annotated[ByteSize, Field(gt=0)]
Port = Annotated[int, Field(ge=0, le=65535)]
Threshold = Annotated[int, Field(ge=0), BeforeValidator(_threshold)]  # 0 is off
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True)


class Shared(_Strict):
    """At the top level these apply to every upstream, and an upstream can set its own."""

    mode: Literal["repair", "observe"] = "repair"
    rules: Rules = {}
    learn: bool = True
    unique_call_ids: bool = False
    connect_timeout: Seconds = 10
    read_timeout: Seconds | None = None  # by default 600 for hosted providers, else 1800
    ca_file: UserPath | None = None


class Private(_Strict):
    """At the top level these apply to the default upstream alone, so that no credential spreads."""

    profile: str = "auto"
    headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    api_key_env: str | None = None
    api_key_file: UserPath | None = None
    api_key_header: HeaderName = "authorization"


class UpstreamSettings(Shared, Private):
    url: str


class ProfileSettings(_Strict):
    extends: str = "generic"
    rules: Rules = {}


class Settings(Shared, Private):
    upstream: str | None = None
    upstreams: dict[str, UpstreamSettings] = {}
    profiles: dict[str, ProfileSettings] = {}

    host: str = "127.0.0.1"
    port: Port = 8484
    admin_host: str | None = None
    admin_port: Port | None = None
    client_token: Annotated[HeaderValue, Field(pattern=r"\S")] | None = Field(default=None, repr=False)
    shutdown_delay: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    shutdown_timeout: Seconds = 120

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    log_previews: bool = False
    status_page: bool = True
    capture: UserPath | None = None
    capture_max_bytes: Size = ByteSize(256 * MIB)

    recall_reasoning: bool = True
    recall_max_bytes: Size = ByteSize(32 * MIB)
    recall_max_age: Seconds = 6 * 3600
    loop_warn: Threshold = 3
    loop_nudge: Threshold = 0
    loop_reject: Threshold = 25
    loop_nudge_text: Annotated[str, Field(pattern=r"\S")] = (
        "Your last replies were empty. Take a different next step, or say what is in the way."
    )

    max_body_bytes: Size = ByteSize(64 * MIB)
    max_buffered_bytes: Size = ByteSize(256 * MIB)
    max_depth: Annotated[int, Field(ge=8, le=MAX_DEPTH)] = MAX_DEPTH
    max_in_flight: Annotated[int, Field(gt=0)] = 1024
    upload_timeout: Seconds = 60
    reader_timeout: Seconds = 600

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name in self.upstreams:
            if name.lower() in RESERVED_NAMES:
                raise ValueError(f"upstreams: the name {name!r} would shadow the path /{name}; choose another")
            if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9_.-]*", name):
                raise ValueError(f"upstreams: the name {name!r} must be letters, digits, '-', '_' and '.'")
        for name in self.profiles:
            if name in PROFILES or name == "auto":
                raise ValueError(f"profiles: {name!r} is built in; choose another name and extend it")
        for name in (self.profile, *self.profiles, *(each.profile for each in self.upstreams.values())):
            self.resolve_profile(name)
        return self

    def resolve_profile(self, name: str) -> tuple[str, list[Switches]]:
        """The built-in profile underneath, and the user's layers over it."""
        chain: list[str] = []
        while name in self.profiles:
            if name in chain:
                raise ValueError(f"profiles: {name!r} extends itself")
            chain.append(name)
            name = self.profiles[name].extends
        if name != "auto" and name not in PROFILES:
            raise ValueError(unknown("profile", name, ["auto", *PROFILES, *self.profiles]))
        return name, [self.profiles[each].rules for each in reversed(chain)]
