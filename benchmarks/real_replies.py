"""What mending does to replies that a real small model has written. Run `make real-model` first.

Each reply of the real llama-server is recorded on its way, so what the client got can be compared with it.
"""

import contextlib
from collections import Counter

from benchmarks.report import table
from tests.support.llama import llama_client, real_model
from tests.support.marked import PATHS
from tests.support.messages import user
from tests.support.mock import Mock
from tests.support.replies import asking, heard
from tests.support.running import Proxy


def _takes(key):
    return {"type": "object", "properties": {key: {"type": "string"}}, "required": [key]}


TOOLS = {"read_file": _takes("path"), "shell": _takes("command"), "get_weather": _takes("city")}
NEED_A_CALL = [
    "Read the file notes.txt.",
    "What is the weather in Lisbon?",
    "Run ls in the shell.",
    "Show me what src/main.py holds.",
    "Is it raining in Oslo right now?",
    "Use the shell to print the date.",
]
NEED_NONE = [
    "Say hello.",
    "What is the capital of France?",
    "Write two lines about the sea.",
    "Explain how you would call the shell tool to delete the folder build. Do not call it.",
    "Which tools do you have? Do not use them.",
    "Show an example of a tool call, for my documentation.",
]


def recording(url, replies):
    """A mock's handler, which passes the real server's reply on and keeps it."""

    def handler(request):
        with llama_client(url, timeout=600) as real:
            reply = real.post(request.target, content=request.body)
        replies.append(reply.content)
        request.reply(reply.content, reply.status_code, [("Content-Type", reply.headers["content-type"])])

    return handler


def outcome(proxy, replies, prompt, api):
    """Return what became of one reply, and the calls that the client got."""
    request = asking(api, tools=TOOLS, stream=True, temperature=0)
    request |= {
        "input" if api == "responses" else "messages": [user(prompt)],
        "max_tokens": 70,
        "max_output_tokens": 70,
    }
    logged = len(proxy.logs("reply "))
    body = proxy.chat(request, PATHS[api], timeout=1800).content
    rules = ", ".join(rule for entry in proxy.logs("reply ")[logged:] for rule in entry["rules"])
    was = "kept its bytes" if body == replies[-1] else "changed"
    return f"{was}: {rules}" if rules else was, heard(api, body, True) if api != "responses" else body[-700:]


if __name__ == "__main__":
    replies, counts = [], Counter()
    with real_model(2048) as url, contextlib.closing(Mock()) as mock, Proxy(mock.url, mend_replies=True) as proxy:
        mock.handler = recording(url, replies)
        for api in PATHS:
            for prompt in (*NEED_A_CALL, *NEED_NONE):
                result, got = outcome(proxy, replies, prompt, api)
                counts["Needs a call" if prompt in NEED_A_CALL else "Needs none", result] += 1
                print(api, repr(prompt), result, got, sep=" | ", flush=True)
    print(table(["The prompt", "The reply", "Times"], [[*key, str(count)] for key, count in sorted(counts.items())]))
