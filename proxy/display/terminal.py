"""Writing users' text to a terminal."""

from typing import NoReturn

import click


def printable(text: str) -> str:
    """Escape sequences and line breaks in a file or a name stay text."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def complain(message: str) -> None:
    click.echo(f"chatmend: {printable(message)}", err=True)


def fail(message: str) -> NoReturn:
    complain(message)
    raise SystemExit(2)
