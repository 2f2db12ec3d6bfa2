"""chatmend check"""

import json
from collections.abc import Iterator
from typing import Any

import click

from proxy.apis import APIS, RULES
from proxy.display.terminal import complain, printable
from proxy.transcripts.finding import Wanted
from proxy.transcripts.forms import Unreadable
from proxy.transcripts.transcript import Transcript

from .stored import choose_rules, read_and_repair, reading_options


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
    for name in files:
        try:
            defects += _defects(name, read_and_repair(name, choice, Wanted(**wanted))[1])
        except Unreadable as error:
            unreadable.append({"file": name, "message": str(error)})
            complain(f"{name}: {error}")
    damage = [defect for defect in defects if not defect["harmless"]]
    defects = damage if damage_only else defects
    if form == "json":
        click.echo(json.dumps({"defects": defects, "unreadable": unreadable}, indent=2))
    elif defects:
        click.echo("\n".join(_as_text(damage, [defect for defect in defects if defect["harmless"]])))
    elif not unreadable:
        click.echo("No damage." if damage_only else "No defects.")
    raise SystemExit(2 if unreadable else 1 if damage else 0)


def _defects(name: str, transcript: Transcript) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {
            "file": name,
            "line": conversation.line_of(repair.index),
            "index": None if conversation.lines else repair.index,
            "api": conversation.api.name,
            "block": repair.block,
            **({} if conversation.place == conversation.key else {"path": conversation.place}),
            "rule": repair.rule,
            "harmless": not repair.corruption,
            "message": RULES[repair.rule].defect,
            "call_id": repair.call_id,
            "function": repair.function,
        }
        for conversation in transcript.conversations
        for repair in conversation.repairs
    ]
    broken = {
        "index": None,
        "rule": "not-json",
        "harmless": False,
        "message": "This line is not JSON.",
        "call_id": None,
        "function": None,
    }
    found += [{"file": name, "line": line, **broken} for line in transcript.broken_lines]
    return sorted(found, key=lambda defect: defect["line"] or 0)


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
