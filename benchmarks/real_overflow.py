"""Whether a real small model finishes a task that needs its latest results, once old ones are left out.

It follows a trail of pages. Each names the next, and the last has a password. The client never compacts.
The model is too small to keep to a form, so the server holds each of its calls to a schema.
"""

import json
import random
from pathlib import Path

from benchmarks.report import table
from tests.support.llama import llama_client, real_model
from tests.support.messages import call, calls, result, system, user
from tests.support.running import CHAT, Proxy

TASKS, PAGES, SMALL, LARGE = 5, 10, 768, 2048
WORDS = [
    "apple",
    "river",
    "candle",
    "tiger",
    "window",
    "garden",
    "pencil",
    "castle",
    "silver",
    "button",
    "forest",
    "rocket",
    "marble",
    "violin",
    "desert",
]
FILLER = (
    "The harbour was quiet that morning, and the boats lay still. A few people walked along the wall, talking about "
    "the weather and the price of fish. Later the wind rose, and the market closed early. Nobody could remember a "
    "spring so cold, though the oldest among them spoke of a year when the bay froze over and the children skated to "
    "the island. "
)
RULES = 'To read a page, write {"page": "NAME"}. Each page names the next one to read. The last page has a password.'
CALL = {"type": "object", "properties": {"page": {"enum": WORDS}}, "required": ["page"]}
TEMPLATE = Path(__file__).with_name("real_overflow.jinja")


def trail(seed):
    """The pages by name, and the password."""
    *names, password = random.Random(seed).sample(WORDS, PAGES + 1)
    endings = [*(f'Now read the page "{each}".' for each in names[1:]), f'The password is "{password}".']
    return {name: FILLER + ending for name, ending in zip(names, endings, strict=True)}, password


def follow(url, seed):
    """Whether the model said the password, how many errors the client saw, and whether anything was left out."""
    pages, password = trail(seed)
    history, errors, was_trimmed = [system(RULES), user(f'Read the page "{next(iter(pages))}".')], 0, False
    with llama_client(url, timeout=600) as client:
        for turn in range(PAGES + 4):
            is_at_end = "The password is" in history[-1]["content"]
            form = {} if is_at_end else {"response_format": {"type": "json_schema", "json_schema": {"schema": CALL}}}
            messages = [*history, user("What is the password?")] if is_at_end else history
            reply = client.post(CHAT, json={"messages": messages, "temperature": 0, "max_tokens": 20, **form})
            if reply.is_error:
                if (errors := errors + 1) > 1:
                    break
                continue
            was_trimmed |= "x-chatmend-left-out-characters" in reply.headers
            said = reply.json()["choices"][0]["message"]["content"]
            if is_at_end:
                return password in said, errors, was_trimmed
            page = pages.get(json.loads(said)["page"], "There is no such page.")
            history += [calls(call(f"c{turn}", said, "read_page"), content=""), result(f"c{turn}", page)]
    return False, errors, was_trimmed


def row(name, url):
    finished, errors, trimmed = map(sum, zip(*(follow(url, seed) for seed in range(TASKS)), strict=True))
    return [name, f"{finished} of {TASKS}", str(errors), str(trimmed)]


if __name__ == "__main__":
    with real_model(SMALL, TEMPLATE) as url, Proxy(url) as proxy:
        rows = [row(f"{SMALL} tokens, direct", url), row(f"{SMALL} tokens, through chatmend", proxy.url)]
    with real_model(LARGE, TEMPLATE) as url:
        rows.append(row(f"{LARGE} tokens, which is enough", url))
    print(table(["Context", "Finished", "Errors seen", "Tasks that were trimmed"], rows))
