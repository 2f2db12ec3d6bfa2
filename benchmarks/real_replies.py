"""What mending does to replies that a real small model has written. Run `make real-model` first.

Each reply of the real llama-server is recorded on its way, so what the client got can be compared with it.
"""

import contextlib
from collections import Counter
from itertools import product

from benchmarks.report import table
from tests.support.llama import llama_client, real_model
from tests.support.marked import PATHS, UNPARSED
from tests.support.messages import user
from tests.support.mock import Mock
from tests.support.replies import asking, heard
from tests.support.running import Proxy


def _takes(key):
    return {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}


TOOLS = {"read_file": _takes("path"), "shell": _takes("command"), "get_weather": _takes("city")}
PROMPTS = [
    "Read the file notes.txt.",
    "What is the weather in Lisbon?",
    "Run ls in the shell.",
    "Is it raining in Oslo right now?",
    "Say hello.",
    "Write two lines about the sea.",
    "Explain how you would call the shell tool to delete the folder build. Do not call it.",
    "Show an example of a tool call, for my documentation.",
]
# Each has the server's flags, and the request's own keys.
SETTINGS = {
    "Tools": ((), {}),
    "No tools": ((), {"tools": []}),
    "A limit of 26 tokens": ((), {"max_tokens": 26, "max_output_tokens": 26}),
    "A server that does not parse calls": ((UNPARSED,), {}),
}


def recording(url, replies):
    """A mock's handler, which passes the real server's reply on and keeps it."""

    def handler(request):
        with llama_client(url, timeout=600) as real:
            reply = real.post(request.target, content=request.body)
        replies.append(reply.content)
        request.reply(reply.content, reply.status_code, [("Content-Type", reply.headers["content-type"])])

    return handler


def outcome(proxy, replies, prompt, api, keys):
    """Return what became of one reply, and what the client got."""
    request = asking(api, tools=TOOLS, stream=True, temperature=0, stream_options={"include_usage": True})
    request |= {"input" if api == "responses" else "messages": [user(prompt)]}
    request |= {"max_tokens": 70, "max_output_tokens": 70, **keys}
    logged = len(proxy.logs("reply "))
    body = proxy.chat(request, PATHS[api], timeout=1800).content
    rules = ", ".join(rule for entry in proxy.logs("reply ")[logged:] for rule in entry["rules"])
    was = "kept its bytes" if body == replies[-1] else "changed"
    # The SDK cannot read llama-server's own Responses streams, which lack some keys.
    got = body.rpartition(b'"output":')[2][:400] if api == "responses" else heard(api, body, True)
    return f"{was}: {rules}" if rules else was, got


def main():
    replies, counts = [], Counter()
    for setting, (flags, keys) in SETTINGS.items():
        with (
            real_model(2048, flags=flags) as url,
            contextlib.closing(Mock()) as mock,
            Proxy(mock.url, mend_replies=True) as proxy,
        ):
            mock.handler = recording(url, replies)
            for api, prompt in product(PATHS, PROMPTS):
                result, got = outcome(proxy, replies, prompt, api, keys)
                counts[setting, result] += 1
                print(setting, api, repr(prompt), result, got, sep=" | ", flush=True)
    print(table(["Setting", "The reply", "Times"], [[*key, str(count)] for key, count in counts.items()]))


if __name__ == "__main__":
    main()
