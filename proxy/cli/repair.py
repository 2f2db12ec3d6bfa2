"""chatmend repair"""

import sys
from pathlib import Path
from typing import Any

import click

from proxy.display.diff import diff
from proxy.display.terminal import complain, fail, printable
from proxy.transcripts.files import ChangedMeanwhile, replace_with_backup
from proxy.transcripts.finding import Wanted
from proxy.transcripts.forms import Unreadable

from .stored import choose_rules, read_and_repair, reading_options


@click.command()
@click.argument("file")
@reading_options
@click.option("--diff", "show_diff", is_flag=True, help="Show the change, message by message.")
@click.option("--in-place", is_flag=True, help="Rewrite FILE, and leave a backup beside it.")
def repair(file: str, profile: str | None, config: str | None, show_diff: bool, in_place: bool, **wanted: Any) -> None:
    """Write a stored conversation, repaired, to standard output. FILE may be - for standard input.

    Exits with 0 on success, 1 if a line is not JSON (it is kept), and 2 if FILE cannot be read or written.
    """
    if in_place and (show_diff or file == "-"):
        raise click.UsageError("--in-place needs a file, and does not go with --diff.")
    try:
        data, transcript = read_and_repair(file, choose_rules(profile, config), Wanted(**wanted))
    except Unreadable as error:
        fail(f"{file}: {error}")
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
    for line in transcript.broken_lines:
        complain(
            f"{file}:{line}: this line is not JSON, and was kept. If it held a call, that call's result was dropped"
        )
    raise SystemExit(1 if transcript.broken_lines else 0)


def _replace(file: str, old: bytes, new: bytes) -> Path:
    if not Path(file).is_file():
        fail(f"{file}: not a regular file")
    try:
        return replace_with_backup(Path(file), old, new)
    except ChangedMeanwhile:
        fail(f"{file}: it changed while it was being repaired, and was left alone; stop the agent first")
    except OSError as error:
        fail(f"{file}: {error.strerror}; the file was left as it was")
