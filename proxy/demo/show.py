"""Runs the mock and the real proxy on free loopback ports, and prints what happens."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import click
import httpx
import uvicorn

from proxy.apis import APIS, CHAT
from proxy.codec import Json
from proxy.config import Settings
from proxy.display.diff import diff
from proxy.history.builders import assistant, call, calling, result, system, tool, tool_result, tool_use, user
from proxy.history.content import text_part
from proxy.server.process import Server
from proxy.telemetry import logs
from proxy.transcripts.conversation import Conversation

from .mock import app

CONVERSATIONS: dict[str, tuple[str, list[Json]]] = {
    "Context compression cut a call's arguments off": (
        "chat",
        [
            system(),
            user("Show me the notes"),
            calling(call(arguments='{"path":"/srv/no')),
            result(content="Buy milk"),
            user("Go on"),
        ],
    ),
    "A merge left tool_calls: [], a stale api_content and a result without its id": (
        "chat",
        [
            system(),
            user("Read a.txt"),
            assistant("One moment.", tool_calls=[], api_content="One moment."),
            calling(content="Reading it."),
            {"role": "tool", "content": "hello"},
        ],
    ),
    "Each retry added one more empty turn": (
        "chat",
        [system(), user("Read five files"), calling(), result(), *[assistant("", tool_calls=[]) for _ in range(12)]],
    ),
    "Responses, as Codex speaks it: the agent was stopped while a tool ran": (
        "responses",
        [
            user("Run the tests"),
            {"type": "function_call", "call_id": "c1", "name": "run", "arguments": '{"cmd":"make test"}'},
            user("Go on"),
        ],
    ),
    "Messages, as Claude Code speaks it: a reminder was put in front of a result": (
        "messages",
        [user("Read a.txt"), assistant([tool_use()]), user([text_part("Remember the style guide."), tool_result()])],
    ),
}


class _Mock(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Ctrl-C is for the proxy, and the mock stops after it


async def show(keep_running: bool) -> bool:
    """True if each conversation was refused directly and accepted through the proxy, and the reply was mended."""
    os.environ["no_proxy"] = "127.0.0.1"
    listener = socket.create_server(("127.0.0.1", 0))
    mock = _Mock(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    mocking = asyncio.create_task(mock.serve([listener]))
    direct = f"http://127.0.0.1:{listener.getsockname()[1]}"
    settings = Settings(upstream=direct, port=0, mend_replies=True)
    logs.configure("error", "auto")
    server = Server(settings, {})
    serving = asyncio.create_task(server.serve(server.sockets))
    try:
        click.echo(f"A strict mock upstream is at {direct}, and chatmend is in front of it at {server.url}")
        async with httpx.AsyncClient(trust_env=False) as client:
            cured = [
                await _show_one(client, f"{number}. {title}", api, entries, direct, server.url)
                for number, (title, (api, entries)) in enumerate(CONVERSATIONS.items(), 1)
            ]
            cured.append(await _show_a_reply(client, f"{len(cured) + 1}.", direct, server.url))
            click.secho("\nFrom /metrics", bold=True)
            for line in (await client.get(f"{server.url}/metrics")).text.splitlines():
                if line.startswith(("chatmend_repairs_total", "chatmend_requests_total")) and not line.endswith(" 0.0"):
                    click.echo(f"  {line}")
        if keep_running:
            click.echo(f"\nThe status page is at {server.url}/_chatmend/ until you press Ctrl-C.")
            await serving
    finally:
        server.should_exit = True
        await serving
        mock.should_exit = True
        await mocking
    return all(cured)


async def _show_one(
    client: httpx.AsyncClient, title: str, api: str, entries: list[Json], direct: str, proxied: str
) -> bool:
    request = {"model": "mock", APIS[api].key: entries}
    refused = await client.post(direct + APIS[api].path, json=request)
    accepted = await client.post(proxied + APIS[api].path, json=request)
    click.secho(f"\n{title}", bold=True)
    click.echo(f"  directly:      {_status(refused)} {refused.json().get('error', {}).get('message', '')}")
    click.echo(f"  with chatmend: {_status(accepted)} x-chatmend-repairs: {accepted.headers.get('x-chatmend-repairs')}")
    conversation = Conversation(request, api=APIS[api])
    conversation.repair(None, [])
    lines = list(diff(conversation))
    if len(lines) > 10:
        lines[4:] = [f"… and {len(conversation.repairs) - 2} more"]
    click.echo("\n".join(f"    {line}" for line in lines))
    return refused.status_code == 400 and accepted.status_code == 200


async def _show_a_reply(client: httpx.AsyncClient, number: str, direct: str, proxied: str) -> bool:
    request = {"model": "mock", "messages": [user("Open a.txt")], "tools": [tool()]}
    replies = [await client.post(url + CHAT.path, json=request) for url in (direct, proxied)]
    as_text, mended = (each.json()["choices"][0]["message"] for each in replies)
    made = [each["function"] for each in mended.get("tool_calls", ())]
    click.secho(f"\n{number} With --mend-replies: the model wrote its call as text, so the agent would stop", bold=True)
    click.echo(f"  directly:      the text {as_text['content']}")
    click.echo(f"  with chatmend: the call {', '.join(each['name'] + ' ' + each['arguments'] for each in made)}")
    return bool(made)


def _status(response: httpx.Response) -> str:
    return click.style(str(response.status_code), "green" if response.is_success else "red", bold=True)
