"""chatmend check, and chatmend repair"""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from proxy.apis import APIS, RULES
from proxy.display.diff import diff
from proxy.display.terminal import complain, fail, printable
from proxy.errors import listing, unknown
from proxy.repair.profiles import PROFILES
from proxy.rules.rule import Overrides
from proxy.transcripts.conversation import Conversation
from proxy.transcripts.files import ChangedMeanwhile, replace_with_backup
from proxy.transcripts.finding import Wanted
from proxy.transcripts.forms import Unreadable
from proxy.transcripts.transcript import Transcript

from .options import together

Choice = tuple[str | None, list[Overrides]]  # a built-in profile, and the user's rules over it
_TAKEN_FOR = {
    True: "examples that end on a call; --no-examples supplies a result",
    False: "a conversation that lacks its last result; with --examples, it may end on the call",
}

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


def read_and_repair(name: str, choice: Choice, wanted: Wanted, only_damage: bool = False) -> tuple[bytes, Transcript]:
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
        conversation.repair(*choice, only_damage or bool(transcript.session))  # An agent gives it its own form.
    unknown_forms: dict[str, list[Conversation]] = {}
    for each in transcript.conversations:
        unknown_forms.setdefault(each.not_checked or "", []).append(each)
    for form, some in unknown_forms.items():
        if form:
            complain(f"{name}: not checked, and left as it is, because of {form}: {_places(some)}")
    for is_example, taken_for in _TAKEN_FOR.items() if wanted.examples is None and not transcript.session else ():
        if some := [
            each for each in transcript.conversations if each.may_be_misjudged and each.is_example == is_example
        ]:
            complain(f"{name}: taken for {taken_for}: {_places(some)}")
    return data, transcript


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@reading_options
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--damage-only", is_flag=True, help="Leave out harmless differences between providers.")
def check(
    files: tuple[str, ...], profile: str | None, config: str | None, form: str, damage_only: bool, **wanted: Any
) -> None:
    """Report the defects in stored conversations. FILE may be - for standard input.

    Exits with 1 if there is damage, with 2 if a file cannot be read, and otherwise with 0.
    """
    choice = choose_rules(profile, config)
    defects, unreadable = [], []
    not_checked: list[dict[str, Any]] = []
    for name in files:
        try:
            transcript = read_and_repair(name, choice, Wanted(**wanted))[1]
            defects += (found := _defects(name, transcript))
            if session := transcript.session:
                size = f"which would resume {len(session.entries):,} messages"
                state = f"To go on with it: {session.command}" if found else "It is healthy."
                complain(f"{name}: a session of {session.agent}, {size}. {state}")
            unread = [*transcript.passed_over, *transcript.partly_read]
            not_checked += [{"file": name, "line": None, "message": f"messages under `{key}`"} for key in unread]
            unknown_forms = (each for each in transcript.conversations if each.not_checked)
            not_checked += [{"file": name, "line": each.line, "message": each.not_checked} for each in unknown_forms]
        except Unreadable as error:
            unreadable.append({"file": name, "message": str(error)})
            complain(f"{name}: {error}")
    damage = [defect for defect in defects if not defect["harmless"]]
    defects = damage if damage_only else defects
    if form == "json":
        click.echo(json.dumps({"defects": defects, "unreadable": unreadable, "not_checked": not_checked}, indent=2))
    elif defects:
        click.echo("\n".join(_as_text(damage, [defect for defect in defects if defect["harmless"]])))
    elif not unreadable:
        click.echo(("No damage" if damage_only else "No defects") + " in what was checked" * bool(not_checked) + ".")
    raise SystemExit(2 if unreadable else 1 if damage else 0)


def _places(conversations: list[Conversation]) -> str:
    return listing([f"line {each.line}" if each.line else each.place for each in conversations])


def _defects(name: str, transcript: Transcript) -> list[dict[str, Any]]:
    session = transcript.session
    found: list[dict[str, Any]] = [
        {
            "file": name,
            "line": session.line_of(repair.index, repair.block) if session else conversation.line_of(repair.index),
            "index": None if conversation.lines or session else repair.index,
            "api": conversation.api.name,
            "block": None if session else repair.block,
            **({} if conversation.place == conversation.key else {"path": conversation.place}),
            "rule": repair.rule,
            "harmless": not repair.corruption,
            "message": RULES[repair.rule].defect,
            "call_id": repair.call_id,
            "function": repair.function,
        }
        for conversation in transcript.conversations
        for repair in conversation.repairs
        if repair.corruption or not session
    ]
    found += [_of_a_line(name, line, "not-json", "This line is not JSON.") for line in transcript.broken_lines]
    if session and session.lost_parent:
        line, hidden = session.lost_parent
        words = f"This line's parent is not in the file, which hides {hidden:,} of the earlier lines with messages."
        found.append(_of_a_line(name, line, "missing-parent", words))
    return sorted(found, key=lambda defect: defect["line"] or 0)


def _of_a_line(name: str, line: int, rule: str, message: str) -> dict[str, Any]:
    nowhere = {"index": None, "call_id": None, "function": None}
    return {"file": name, "line": line, "rule": rule, "harmless": False, "message": message, **nowhere}


def _as_text(damage: list[dict[str, Any]], harmless: list[dict[str, Any]]) -> Iterator[str]:
    yield from map(_as_line, damage)
    if harmless:
        opening = "\nHarmless" if damage else "No damage. Only harmless"
        yield f"{opening} differences between providers, which some refuse:"
        yield from map(_as_line, harmless)


def _as_line(defect: dict[str, Any]) -> str:
    place = defect["file"]
    if defect["line"] is not None:
        place += f":{defect['line']}"
    if defect["index"] is not None:
        place += f": {defect.get('path') or APIS[defect['api']].key}[{defect['index']}]"
    elif "path" in defect:
        place += f": {defect['path']}"
    if defect.get("block") is not None:
        place += f"{': ' if defect['index'] is None else '.'}content[{defect['block']}]"
    call = " ".join(part[:80] for part in (defect["function"], defect["call_id"]) if part)
    return printable(f"{place}: {defect['rule']}: {defect['message']}" + (f" ({call})" if call else ""))


@click.command()
@click.argument("file")
@reading_options
@click.option("--diff", "show_diff", is_flag=True, help="Show the change, message by message.")
@click.option("--in-place", is_flag=True, help="Rewrite FILE, and leave a backup beside it.")
def repair(file: str, profile: str | None, config: str | None, show_diff: bool, in_place: bool, **wanted: Any) -> None:
    """Write a stored conversation, repaired, to standard output. FILE may be - for standard input.

    Exits with 0 on success, 1 if some damage had to stay, and 2 if FILE cannot be read or written.
    """
    if in_place and (show_diff or file == "-"):
        raise click.UsageError("--in-place needs a file, and does not go with --diff.")
    try:
        data, transcript = read_and_repair(file, choose_rules(profile, config), Wanted(**wanted), only_damage=True)
    except Unreadable as error:
        fail(f"{file}: {error}")
    if session := transcript.session:
        reason = f"this is a session file of {session.agent}, which chatmend does not edit"
        fail(f"{file}: {reason}. To go on with its history repaired on the way: {session.command}")
    damaged = [conversation for conversation in transcript.conversations if conversation.repairs]
    if show_diff:
        for conversation in damaged:
            click.echo("\n".join(diff(conversation)))
    elif not in_place:
        sys.stdout.buffer.write(transcript.written() if damaged else data)
    elif damaged:
        backup = _replace(file, data, transcript.written())
        count = sum(len(conversation.repairs) for conversation in damaged)
        click.echo(
            printable(f"{file}: {count} repair{'s' * (count != 1)}; the original is in {backup.name}"),
            err=True,
        )
    else:
        click.echo(printable(f"{file}: nothing to repair"), err=True)
    kept = list(_damage_kept(file, transcript))
    for complaint in kept:
        complain(complaint)
    raise SystemExit(1 if kept else 0)


def _damage_kept(file: str, transcript: Transcript) -> Iterator[str]:
    yield from (f"{file}:{line}: this line is not JSON, and was kept." for line in transcript.broken_lines)
    for each in transcript.conversations:
        for index in dict.fromkeys(each.unmended):
            place = f"{file}:{line}" if (line := each.line_of(index)) else file
            entry = "" if each.lines else f"{each.place}[{index}]: "
            fact = "a call's arguments are no JSON object. They stay, as a repair would erase them."
            yield f"{place}: {entry}{fact}" + " If this is no training example, add --no-examples." * each.is_example


def _replace(file: str, old: bytes, new: bytes) -> Path:
    if not Path(file).is_file():
        fail(f"{file}: not a regular file")
    try:
        return replace_with_backup(Path(file), old, new)
    except ChangedMeanwhile:
        fail(f"{file}: it changed while it was being repaired, and was left alone; stop the agent first")
    except OSError as error:
        fail(f"{file}: {error.strerror}; the file was left as it was")
