"""What `check` and `repair` share."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from proxy.display.terminal import fail
from proxy.repair.order import DIALECTS
from proxy.repair.plan import Switches, unknown
from proxy.repair.profiles import PROFILES
from proxy.transcripts.forms import Unreadable
from proxy.transcripts.transcript import Transcript

Choice = tuple[str | None, list[Switches]]  # a built-in profile, and the user's rules over it


def profile_options(command: Callable[..., Any]) -> Callable[..., Any]:
    profile = click.option(
        "--profile", metavar="NAME", help="Whose rules apply.  [default: generic, or a capture's own]"
    )
    config = click.option(
        "--config", metavar="FILE", help="Take `profile`, `profiles` and `rules` from these settings."
    )
    api = click.option(
        "--api", type=click.Choice(list(DIALECTS)), help="Which API it is in.  [default: what its content shows]"
    )
    return profile(config(api(command)))


def choose_rules(profile: str | None, config: str | None) -> Choice:
    layers: list[Switches] = []
    if config:
        from proxy.config import ConfigError, load_settings

        try:
            settings = load_settings({"config": config, "profile": profile}, os.environ)
        except ConfigError as error:
            fail(str(error))
        profile, layers = settings.resolve_profile(settings.profile)
        layers.append(settings.rules)
    if profile not in (None, "auto", *PROFILES):
        fail(unknown("profile", profile, PROFILES))
    return None if profile == "auto" else profile, layers


def read_and_repair(name: str, choice: Choice, api: str | None) -> tuple[bytes, Transcript]:
    """Raises Unreadable."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from None
    transcript = Transcript.read(data, api)
    for conversation in transcript.conversations:
        conversation.repair(*choice)
    return data, transcript
