"""An agent that drops the model's reasoning, and a mock provider that refuses a history without it."""

import json

from tests.support.messages import call, calls, chat, result, user
from tests.support.mock import completion

KEY = "sk-made-up-key-of-the-caller"
DEMAND = "The `reasoning_content` in the thinking mode must be passed back to the API."


def thought(task, turn):
    return f"thought {turn} about {task} \N{THINKING FACE}"


def reasonings(request):
    return [each.get("reasoning_content") for each in request["messages"] if each["role"] == "assistant"]


def thinker(request):
    earlier, task = reasonings(request.json), request.json["messages"][0]["content"]
    if not all(earlier):
        request.refuse(DEMAND)
        return
    turn = len(earlier)
    said = {"content": None, "reasoning_content": thought(task, turn), "tool_calls": [step(turn)]}
    request.reply(completion(said, "tool_calls"))


def step(turn):
    return call(f"c{turn}", json.dumps({"path": f"file {turn}"}))


def history(task, turns, **keys):
    exchanges = [[calls(step(turn)), result(f"c{turn}", "private output " * 30)] for turn in range(turns)]
    return chat(user(task), *(each for pair in exchanges for each in pair), **keys)


def ask(proxy, turns, task="a task", key=KEY, **keys):
    reply = proxy.chat(history(task, turns, **keys), headers={"authorization": f"Bearer {key}"})
    assert reply.status_code == 200, reply.text
    return reply
