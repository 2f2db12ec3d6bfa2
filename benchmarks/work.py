"""The requests that the speed benchmark sends: conversations that grow by a call and its result, as agents' do."""

import functools
import itertools
import json
from dataclasses import dataclass

from tests.support import items
from tests.support.messages import CUT, assistant, call, calls, chat, result, system, user
from tests.support.running import CHAT

CONVERSATIONS = 20
TURNS_IN_A_ROUND = 4  # a checkpoint moves on about that often, so each round pays for it once
SOURCE = "".join(f'    value_{n} = compute("item {n}", limit={n * 37})  # keep the order\n' for n in range(56))
SIZES = {"400 KB": 100, "4 MB": 1000}  # calls
KINDS = {
    "generic": ("chat", "generic"),
    "deepseek": ("chat", "deepseek"),
    "mistral": ("chat", "mistral"),
    "Responses": ("responses", "generic"),
    "Messages": ("messages", "generic"),
}

_numbers = itertools.count()


def nth_call(number):
    return f"call_{number:024}", {"path": f"src/module_{number}.py"}


@functools.cache
def _exchange(api, number, is_cut=False, polls=False):
    call_id, arguments = nth_call(number)[0], nth_call(0 if polls else number)[1]
    text = CUT if is_cut else json.dumps(arguments)
    entries = {
        "chat": [calls(call(call_id, text)), result(call_id, SOURCE)],
        "responses": [items.function_call(call_id, text), items.output(call_id, SOURCE)],
        "messages": [
            assistant([items.tool_use(call_id, CUT if is_cut else arguments)]),
            user([items.tool_result(call_id, SOURCE)]),
        ],
    }
    return json.dumps(entries[api] + [assistant("")] * (3 * is_cut))[1:-1].encode()


@dataclass(frozen=True)
class Work:
    """A damaged conversation has a cut call and three empty turns half-way through."""

    calls: int  # to begin with
    damaged: bool = False
    api: str = "chat"
    grows: bool = True  # false: each request is the first of its conversation
    thinks: bool = False  # the mock answers with reasoning, and with the call that the next request holds
    polls: bool = False  # The second half is one call with one result, over and over.

    @property
    def path(self):
        return items.PATHS.get(self.api, CHAT)

    def rounds(self):
        """Lists of bodies, without end."""
        tasks = [next(_numbers) for _ in range(CONVERSATIONS)]
        for turn in itertools.count(0, TURNS_IN_A_ROUND):
            turns = itertools.product(range(turn, turn + TURNS_IN_A_ROUND), tasks)
            yield [self.body(task, more) if self.grows else self.body(next(_numbers), 0) for more, task in turns]

    def body(self, task, more):
        build = {"chat": chat, "responses": items.responses, "messages": items.messages}[self.api]
        opening = [system()] * (self.api == "chat" and self.calls > 0) + [user(f"Task {task}")]
        head, tail = json.dumps(build(*opening, "HERE", model=self.api)).encode().split(b', "HERE"')
        if self.thinks:
            head = b'{"next_call": %d, %s' % (self.calls + more, head[1:])
        half = self.calls // 2
        made = [
            _exchange(self.api, n, self.damaged and n == half, self.polls and n > half)
            for n in range(self.calls + more)
        ]
        return b", ".join([head, *made]) + tail


SMALL = Work(0, grows=False)
