"""An agent's requests over a long session: it grows, damages, edits, forks and compacts its conversation."""

import copy
import json

from tests.support import items, messages
from tests.support.generator import Writer
from tests.support.item_writers import WRITERS

_MARKER = {"type": "ephemeral"}
_OPTIONS = [
    {"thinking": {"type": "enabled"}},
    {"thinking": {"type": "disabled"}},
    {"tools": []},
    {"tools": [{"name": "gone", "type": "namespace", "tools": [items.FUNCTION], "function": {"name": "a.b"}}]},
    {"store": True},
    {"instructions": ""},
    {"system": [messages.text("s", cache_control=_MARKER)] * 2, "instructions": "s"},
    {"previous_response_id": "r", "thread": {"type": "continue"}},
    {"continue_final_message": True},
    {"temperature": float("nan")},
    {"prompt_cache_key": "k", "metadata": {"user_id": "_session_k", "messages": [1], "input": [1]}},
]
_SPELLINGS = [{}, {}, {"separators": (",", ":")}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}]


class Session:
    def __init__(self, api, random):
        self.api, self.random, self.key = api, random, "input" if api == "responses" else "messages"
        self.writer = Writer(random) if api == "chat" else WRITERS[api](random)
        self.head = {**self.writer.healthy(), self.key: None, "user": "x" * 1000}
        if random.random() < 0.5:
            del self.head[self.key]  # so that the list comes last
        self.options, self.keys_reversed = {}, False
        self.moves_markers = api != "responses" and random.random() < 0.3
        self.has_long_numbers = random.random() < 0.2
        self.spelling = random.choice(_SPELLINGS)
        self.entries, self.coming, self.saved = [], [], []
        while len(self.entries) < 12:
            self.grow()

    def next_body(self):
        change = self.random.choices(*zip(*self.CHANGES.items(), strict=True))[0]
        change(self)
        request = {**self.head, **self.options, self.key: self._marked() if self.moves_markers else self.entries}
        if self.keys_reversed:
            request = dict(reversed(request.items()))
        text = json.dumps(request, **self.spelling)
        return (text if self.has_long_numbers else text.replace("0" * 20, "")).encode("utf-8", "backslashreplace")

    def grow(self):
        """By the model's turn and whatever answers it."""
        while len(self.coming) < 12:
            self.coming += self._more()
        self.entries.append(self.coming.pop(0))
        while self.coming and not (self._is_models(self.coming[0]) and not self._is_models(self.entries[-1])):
            self.entries.append(self.coming.pop(0))

    def grow_a_little(self):
        self.coming = self.coming or self._more()
        self.entries.append(self.coming.pop(0))

    def edit(self):
        if self.entries:
            del self.entries[self.random.choice([-1, self.random.randrange(len(self.entries))])]

    def repeat_an_old_entry(self):
        self.entries += copy.deepcopy(self.random.sample(self.entries, min(1, len(self.entries))))

    def fork(self):
        self.saved, self.entries = self.entries, self.entries[: len(self.entries) - self.random.randint(1, 8)]
        self.grow()

    def go_back(self):
        self.saved, self.entries = self.entries, self.saved or self.entries

    def compact(self):
        self.entries = [{"role": "user", "content": "summary"}, *self.entries[-self.random.randint(1, 12) :]]

    def reorder_keys(self):
        self.keys_reversed = not self.keys_reversed

    def change_options(self):
        self.options = {} if self.options else self.random.choice(_OPTIONS)
        self.grow()

    CHANGES = {  # noqa: RUF012
        grow: 80,
        grow_a_little: 5,
        edit: 2,
        repeat_an_old_entry: 3,
        fork: 2,
        go_back: 1,
        compact: 0.5,
        reorder_keys: 2,
        change_options: 3,
    }

    def _more(self):
        if self.random.random() < 0.2:
            return self.writer.damaged()[self.key][: self.random.choice([8, 100])]
        return self.writer.exchange()

    def _is_models(self, entry):
        kind = entry.get("type", "") if isinstance(entry, dict) else ""
        return (
            kind == "reasoning"
            or kind.endswith("_call")
            or (isinstance(entry, dict) and entry.get("role") == "assistant")
        )

    def _marked(self):
        recent = copy.deepcopy(self.entries[-2:])
        for entry in recent:
            if isinstance(entry.get("content"), str):
                entry["content"] = [messages.text(entry["content"])]
            for part in entry["content"][-1:] if isinstance(entry.get("content"), list) else ():
                if isinstance(part, dict):
                    part["cache_control"] = _MARKER
        return self.entries[:-2] + recent
