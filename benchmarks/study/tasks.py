"""Two tools, four finished rounds, and the requests that the model is then given."""

import json
from typing import NamedTuple

from proxy.history.builders import assistant, call, calling, result, tool, user

TEXT = {"type": "string"}
TOOLS = [
    tool("write_file", "Write a text to a file", path=TEXT, text=TEXT),
    tool("send_message", "Send a message to a colleague", to=TEXT, body=TEXT),
]


class Task(NamedTuple):
    request: str
    name: str
    arguments: dict
    confirmation: str


def write(path, text):
    return Task(f'Write "{text}" to {path}', "write_file", {"path": path, "text": text}, f"I wrote {path}.")


def send(to, body):
    return Task(f'Send "{body}" to {to}', "send_message", {"to": to, "body": body}, f"I sent it to {to}.")


def round_of(number, task, cut=False):
    """A cut call keeps about half of its last value, as after an agent's context compression."""
    arguments = json.dumps(task.arguments)
    if cut:
        *_, value = task.arguments.values()
        arguments = arguments[: arguments.index(value) + len(value) // 2]
    made = call(f"call{number}", arguments, task.name)
    return [user(task.request), calling(made), result(made["id"], "ok"), assistant(task.confirmation)]


EARLIER = [
    write("plan.txt", "Move the old server to the new rack before the end of March"),
    send("ops", "The nightly backup finished late because the disk was nearly full"),
    write("todo.txt", "Ask the supplier for a price on forty metres of network cable"),
    send("sales", "The customer in Leeds would like a second demonstration next week"),
]

TASKS = [
    write("notes.txt", "The meeting about the budget has moved to Thursday afternoon"),
    write("shop.txt", "Buy two kilos of rice, six eggs and a bottle of olive oil"),
    write("log.txt", "The pump stopped twice during the night and started again by itself"),
    write("idea.txt", "A map that shows which streets are shaded at each hour of the day"),
    write("trip.txt", "Take the early train to Lyon and change there for Geneva"),
    write("bugs.txt", "The search page shows no results when the query has a comma"),
    write("garden.txt", "Plant the beans in May and water them every second evening"),
    write("books.txt", "Return the atlas to the library and borrow the one about birds"),
    write("rules.txt", "Every change needs one review and a test that can fail"),
    write("menu.txt", "Tomato soup, then baked fish with lemon, then apple cake"),
    send("support", "The login problem was fixed this morning and needs no restart"),
    send("finance", "Please pay the invoice from the printer before the tenth of June"),
    send("design", "The new icon is hard to see on a dark background"),
    send("legal", "We need the signed contract back by the end of this week"),
    send("reception", "Three visitors will arrive at nine and need parking spaces"),
    send("security", "The side door was left open again on Sunday night"),
    send("kitchen", "Twelve people are coming to lunch and two of them eat no meat"),
    send("testing", "The release is ready, so please run the slow tests tonight"),
    send("warehouse", "Hold the large order until the missing labels have arrived"),
    send("training", "The course on first aid still has four free places in April"),
]
