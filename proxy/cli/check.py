"""chatmend check"""

import json
from typing import Any

import click

from proxy.display.terminal import complain, printable
from proxy.repair.order import DIALECTS, RULES
from proxy.transcripts.forms import Unreadable
from proxy.transcripts.transcript import Transcript

from .stored import choose_rules, profile_options, read_and_repair


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@profile_options
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def check(files: tuple[str, ...], profile: str | None, config: str | None, api: str | None, form: str) -> None:
    """Report the defects in stored conversations. FILE may be - for standard input.

    Exits with 0 if all are healthy, 1 if there are defects, and 2 if a file cannot be read.
    """
    choice = choose_rules(profile, config)
    defects, unreadable = [], []
    for name in files:
        try:
            defects += _defects(name, read_and_repair(name, choice, api)[1])
        except Unreadable as error:
            unreadable.append({"file": name, "message": str(error)})
            complain(f"{name}: {error}")
    if form == "json":
        click.echo(json.dumps({"defects": defects, "unreadable": unreadable}, indent=2))
    elif defects:
        click.echo("\n".join(map(_as_line, defects)))
    elif not unreadable:
        click.echo("No defects.")
    raise SystemExit(2 if unreadable else 1 if defects else 0)


def _defects(name: str, transcript: Transcript) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {
            "file": name,
            "line": conversation.line_of(repair.index),
            "index": None if conversation.lines else repair.index,
            **({} if conversation.api == "chat" else {"api": conversation.api, "block": repair.block}),
            "rule": repair.rule,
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
        "message": "This line is not JSON.",
        "call_id": None,
        "function": None,
    }
    found += [{"file": name, "line": line, **broken} for line in transcript.broken_lines]
    return sorted(found, key=lambda defect: defect["line"] or 0)


def _as_line(defect: dict[str, Any]) -> str:
    place = defect["file"]
    if defect["line"] is not None:
        place += f":{defect['line']}"
    if defect["index"] is not None:
        place += f": {DIALECTS[defect.get('api', 'chat')].key}[{defect['index']}]"
    if defect.get("block") is not None:
        place += f"{': ' if defect['index'] is None else '.'}content[{defect['block']}]"
    call = " ".join(part[:80] for part in (defect["function"], defect["call_id"]) if part)
    return printable(f"{place}: {defect['rule']}: {defect['message']}" + (f" ({call})" if call else ""))
