"""The time to the first token over TLS, with a simulated round trip and an agent's pause between turns."""

import asyncio
import contextlib
import functools
import ssl
import statistics
import tempfile
import time
from pathlib import Path

import trustme
import uvloop

from benchmarks.client import Client, start_upstream
from benchmarks.peers import HEADERS
from benchmarks.report import table
from benchmarks.work import SIZES, Work
from tests.support.running import CHAT, Proxy, free_port, raw_request, stop

ROUND_TRIP, PAUSE, TURNS = 0.08, 10, 9
WARMING_TURNS = 2


async def _carry(reader, writer, delay):
    """Each piece goes on `delay` after it came, however many are under way."""
    queue = asyncio.Queue()

    async def deliver():
        while (entry := await queue.get())[1]:
            await asyncio.sleep(entry[0] - time.perf_counter()) if delay else None
            writer.write(entry[1])

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 20):
            queue.put_nowait((time.perf_counter() + delay, data))
    queue.put_nowait((0, b""))
    await delivering
    writer.close()


async def _pass_on(port, round_trip, reader, writer):
    await asyncio.sleep(round_trip)  # TCP's own handshake
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 22)
    with contextlib.suppress(asyncio.CancelledError):  # as the run ends
        await asyncio.gather(_carry(reader, far_writer, round_trip / 2), _carry(far_reader, writer, round_trip / 2))


async def _in_front_of(port, round_trip=0, tls=None):
    handler = functools.partial(_pass_on, port, round_trip)
    return (await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls, limit=1 << 22)).sockets[0].getsockname()[1]


async def _agent(port, tls, keeps_connection, start):
    """The median wait. Its conversation is 400 KB long, and grows."""
    await asyncio.sleep(start)
    work, waits, client = Work(SIZES["400 KB"]), [], None
    for turn in range(WARMING_TURNS + TURNS):
        data = raw_request(b'{"stream": true, ' + work.body(0, turn)[1:], CHAT, headers=HEADERS + b"X-Chunks: 3\r\n")
        started = time.perf_counter()
        client = client if client and keeps_connection else await Client.connect(port, tls)
        assert await client.send(data) and client.status == 200
        waits.append(client.arrivals[0] - started)
        if not keeps_connection:
            client.transport.close()
        await asyncio.sleep(PAUSE * (turn + 1 >= WARMING_TURNS))
    client.transport.close()
    return statistics.median(waits[WARMING_TURNS:])


async def _measure(mock_port, folder):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    far_away = await _in_front_of(await _in_front_of(mock_port, tls=serving), ROUND_TRIP)
    with await asyncio.to_thread(Proxy, f"https://127.0.0.1:{far_away}", ca_file=folder / "ca.pem") as proxy:
        agents = {
            "Direct, on one connection": (far_away, trusting, True),
            "Direct, connecting each time": (far_away, trusting, False),
            "chatmend": (proxy.port, None, False),
        }
        # They start apart, so that none waits for the processor because of another.
        waits = await asyncio.gather(*(_agent(*each, 3 * place) for place, each in enumerate(agents.values())))
    return table(["", *agents], [["Time to the first token", *(f"{each * 1000:.1f} ms" for each in waits)]])


def measure():
    upstream = start_upstream(port := free_port())
    try:
        with tempfile.TemporaryDirectory() as folder:
            return uvloop.run(_measure(port, Path(folder)))
    finally:
        stop(upstream)


if __name__ == "__main__":
    print(measure())
