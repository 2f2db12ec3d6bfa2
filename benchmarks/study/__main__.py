"""Prints the table in docs/study.md. Answers are kept in .tools/, so a second run asks only what is new."""

import functools
import hashlib
import json
from collections import Counter
from pathlib import Path

from proxy.history.builders import assistant, user
from proxy.repair import repair

from .model import NAME, Model, call_text, prompt_for
from .tasks import EARLIER, TASKS, TOOLS, round_of
from .verdicts import VERDICTS, score, verdict

ANSWERS = Path(__file__).parents[2] / ".tools/study-answers"


def history(task, cut=()):
    rounds = [round_of(number, each, number in cut) for number, each in enumerate(EARLIER)]
    return [*(message for each in rounds for message in each), user(task.request)]


def empty_turns(task):
    return history(task) + [assistant("")] * 12


def empty_answers(task):
    return history(task) + [assistant(""), user("Try again")] * 4


def cut(count):
    return functools.partial(history, cut=range(count))


def unrepaired(messages):
    return messages


def repaired(messages, **rules):
    return repair({"messages": messages, "tools": TOOLS}, rules=rules).request["messages"]


def padded(messages):
    return [assistant("(empty)") if message == assistant("") else message for message in messages]


def start_kept(messages):
    return repaired(messages, **{"invalid-arguments": {"keep_start": True}})


ROWS = [
    ("Healthy", history, "as it is", unrepaired),
    ("Twelve empty turns at the end", empty_turns, "unrepaired", unrepaired),
    ("", empty_turns, "repaired", repaired),
    ('Four empty answers, each followed by "Try again"', empty_answers, "unrepaired", unrepaired),
    ("", empty_answers, 'padded with "(empty)"', padded),
    ("", empty_answers, "repaired", repaired),
    *(
        row
        for count in range(1, len(EARLIER) + 1)
        for row in (
            (f"{count} of {len(EARLIER)} calls cut off", cut(count), "repaired to `{}`", repaired),
            ("", cut(count), "repaired with `keep_start`", start_kept),
        )
    ),
]

model = functools.cache(Model)


def answer(messages, task):
    prompt = prompt_for(messages)
    kept = ANSWERS / hashlib.sha256((NAME + prompt).encode()).hexdigest()
    if not kept.exists():
        kept.write_text(model().answer(prompt, call_text(task.name, json.dumps(task.arguments))), "utf-8")
    return kept.read_text("utf-8")


def main():
    ANSWERS.mkdir(parents=True, exist_ok=True)
    headings = ["History", "Sent", *map(str.capitalize, VERDICTS), "Score"]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for damage, build, treatment, treat in ROWS:
        counts = Counter(verdict(answer(treat(build(task)), task), task) for task in TASKS)
        cells = [damage, treatment, *(counts[name] for name in VERDICTS), score(counts)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


main()
