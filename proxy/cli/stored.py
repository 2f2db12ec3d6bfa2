"""What `check` and `repair` share."""

import os
import sys
from pathlib import Path

import click

from proxy.apis import APIS
from proxy.display.terminal import complain, fail
from proxy.repair.plan import listing, unknown
from proxy.repair.profiles import PROFILES
from proxy.rules.rule import Overrides
from proxy.transcripts.finding import Wanted
from proxy.transcripts.forms import Unreadable
from proxy.transcripts.transcript import Transcript

from .options import together

Choice = tuple[str | None, list[Overrides]]  # a built-in profile, and the user's rules over it


reading_options = together(
    click.option("--profile", metavar="NAME", help="Whose rules apply.  [default: generic, or a capture's own]"),
    click.option("--config", metavar="FILE", help="Take `profile`, `profiles` and `rules` from these settings."),
    click.option("--api", type=click.Choice(list(APIS)), help="Which API it is in.  [default: by its content]"),
    click.option("--key", "keys", metavar="PATH", multiple=True, help="Where the messages are, such as run.history."),
    click.option(
        "--examples/--no-examples",
        default=None,
        help="Whether a conversation may end on a call, as in a fine-tuning set.  [default: by the file's form]",
    ),
)


def choose_rules(profile: str | None, config: str | None) -> Choice:
    layers: list[Overrides] = []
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


def read_and_repair(name: str, choice: Choice, wanted: Wanted) -> tuple[bytes, Transcript]:
    """Raises Unreadable."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    except IsADirectoryError:
        raise Unreadable("this is a folder; name the files in it") from None
    except OSError as error:
        raise Unreadable(error.strerror) from None
    transcript = Transcript.read(data, wanted, name)
    if transcript.passed_over:
        complain(f"{name}: the messages under {listing(transcript.passed_over)} were not read; --key chooses them")
    if transcript.partly_read:
        keys = listing(transcript.partly_read)
        complain(f"{name}: some lists under {keys} were not read, as they lack a user message or open with a result")
    for conversation in transcript.conversations:
        conversation.repair(*choice)
    return data, transcript
