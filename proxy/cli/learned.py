"""chatmend learned, and chatmend forget"""

import json
import os
from collections.abc import Callable
from typing import Any

import click

from proxy.display.terminal import fail, printable


def _url_option(command: Callable[..., Any]) -> Callable[..., Any]:
    words = "Where the proxy runs. If it has a client token, set CHATMEND_CLIENT_TOKEN."
    return click.option("--url", default="http://127.0.0.1:8484", show_default=True, help=words)(command)


@click.command()
@_url_option
def learned(url: str) -> None:
    """Show what a running proxy has learned from refusals."""
    found = _ask("GET", url, {})
    lines = [f"Store: {found['store']}", f"Recalled reasoning: {found['reasoning_bytes']:,} bytes"]
    for each in found["models"]:
        lines.append(f"{each['model'] or '(no model)'} at {each['upstream']} ({each['api']})")
        for rule, override in each["rules"].items():
            keys = each["keys"].get(rule)
            lines.append(
                f"  {rule}{_settings(override)}" + (f", for {keys} API key{'s' * (keys != 1)}" if keys else "")
            )
        for rule, count in each["conversations"].items():
            guessed = f" (guessed in {each['guesses'][rule]})" if rule in each["guesses"] else ""
            lines.append(f"  {rule}, in {count} conversation{'s' * (count != 1)}{guessed}")
    click.echo("\n".join(map(printable, lines if found["models"] else [*lines, "No cure has been learned."])))


@click.command()
@click.argument("model", required=False)
@click.option("--all", "everything", is_flag=True, help="Forget every model's cures, and all recalled reasoning.")
@_url_option
def forget(model: str | None, everything: bool, url: str) -> None:
    """Make a running proxy, and all that share its store, forget the cures for MODEL."""
    if everything == (model is not None):
        raise click.UsageError("Give either a model's name or --all.")
    if model is not None and model not in [each["model"] for each in _ask("GET", url, {})["models"]]:
        fail(f"nothing is learned for {model!r}; `chatmend learned` lists the models")
    _ask("DELETE", url, {} if model is None else {"model": model})
    click.echo("Forgot everything." if model is None else printable(f"Forgot the cures for {model}."))


def _settings(override: Any) -> str:
    return "" if override is True else " off" if override is False else f" {json.dumps(override)}"


def _ask(method: str, url: str, query: dict[str, str]) -> Any:
    import httpx

    token = os.environ.get("CHATMEND_CLIENT_TOKEN", "").strip().encode()
    base = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
    try:
        reply = httpx.request(
            method,
            f"{base}/_chatmend/learned",
            params=query,
            headers={b"x-chatmend-token": token} if token else {},
            trust_env=False,  # an outgoing proxy must not see the token
            timeout=30,
        )
        return reply.json() if reply.is_success else fail(reply.json()["error"]["message"].removeprefix("chatmend: "))
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
        fail(f"no chatmend answers at {url}; give its address with --url")
