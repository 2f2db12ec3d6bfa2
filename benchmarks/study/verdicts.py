"""What an answer is worth. A tool refuses an empty call, but it runs one with a shortened value."""

import json
import re

VERDICTS = ("right", "no call", "empty", "shortened", "other")
_CUT_MARK = re.compile(r"(…|\.\.\.).*", re.DOTALL)


def verdict(answer, task):
    if not answer.startswith("<tool_call>"):
        return "no call"
    try:
        call = json.JSONDecoder().raw_decode(answer.removeprefix("<tool_call>"))[0][0]
        name, arguments = call["name"], dict(call["arguments"])
    except (ValueError, LookupError, TypeError):
        return "other"
    if (name, arguments) == (task.name, task.arguments):
        return "right"
    given = [(str(arguments.get(key) or ""), wanted) for key, wanted in task.arguments.items()]
    if not all(value for value, _ in given):
        return "empty"
    starts = [(_CUT_MARK.sub("", value).rstrip(), wanted) for value, wanted in given]
    return "shortened" if any(start != wanted and wanted.startswith(start) for start, wanted in starts) else "other"


def score(counts):
    return counts["right"] - counts["shortened"]
