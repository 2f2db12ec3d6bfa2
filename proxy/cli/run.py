"""chatmend run"""

import sys
from typing import Any

import click

from proxy.apis import APIS
from proxy.display.terminal import fail
from proxy.launch.agents import AGENTS

from .serve import server_options


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
@server_options("0")
@click.option(
    "--api",
    type=click.Choice(list(APIS)),
    help="The API to redirect. messages sets ANTHROPIC_BASE_URL, and the others OPENAI_BASE_URL.  [default: chat]",
)
@click.option("--agent", type=click.Choice([*AGENTS, "none"]), help="Which agent it is.  [default: by its name]")
@click.option("--model", metavar="NAME", help="The model, for a known agent.")
@click.option(
    "--context",
    metavar="TOKENS",
    type=click.IntRange(1024),
    help="The context size, for a known agent.  [default: the server's]",
)
@click.option("--log-file", metavar="FILE", help="[default: a new one in ~/.local/state/chatmend/logs]")
def run(
    words: tuple[str, ...],
    api: str | None,
    agent: str | None,
    model: str | None,
    context: int | None,
    log_file: str | None,
    **flags: Any,
) -> None:
    """Run a command, such as an agent, behind a proxy of its own.

    Without --upstream, requests go where the command would have sent them. The exit status is the command's.
    """
    if sys.platform == "win32":
        fail("`run` does not work on Windows; use `chatmend serve`")
    from proxy.config import ConfigError
    from proxy.launch.child import exit_like
    from proxy.launch.launch import launch
    from proxy.launch.plan import Wishes

    try:
        exit_like(launch(words, agent, Wishes(api, model, context), flags, log_file))
    except ConfigError as error:
        fail(str(error))
