"""A conversation that grows turn by turn in any API, and things that an upstream may hold against it.

Whatever a repair could take away carries a mark of its own, so that a test sees what is missing from the JSON text.
It imports nothing from the product.
"""

import base64
import itertools
import json
import re

from tests.support import items
from tests.support.messages import assistant, call, calls, png, result, system, text, user


class Growing:
    def __init__(self, api, opening="Hello"):
        self.api, self.entries, self.tools, self.marks = api, [], [], {}
        self._numbers = itertools.count(1)
        self.add_tool()
        self.ask(opening)

    def request(self):
        key = "input" if self.api == "responses" else "messages"
        return json.loads(json.dumps({"model": "m", key: self.entries, "tools": self.tools}))

    def mark(self, kind, value=None):
        """Its kind is what a demand would object to."""
        self.marks[value := value or f"{kind}{next(self._numbers)}x"] = kind
        return value

    def ask(self, words="Go on", *parts, **keys):
        content = [self.text(words), *parts]
        self.entries.append(items.said("user", content, **keys) if self.api == "responses" else user(content, **keys))

    def say(self, words="Done."):
        self.entries.append(items.said("assistant", words) if self.api == "responses" else assistant(words))

    def use_tool(self, count=1, name="tool", output="ok", answered=True):
        ids = [f"call_{next(self._numbers)}" for _ in range(count)]
        if self.api == "chat":
            made, outputs = [calls(*(call(each, name=name) for each in ids))], [result(each, output) for each in ids]
        elif self.api == "responses":
            made = [items.function_call(each, name=name) for each in ids]
            outputs = [items.output(each, output) for each in ids]
        else:
            made = [assistant([items.tool_use(each, name=name) for each in ids])]
            outputs = [user([items.tool_result(each, output) for each in ids])]
        self.entries += made + outputs * answered

    def add_tool(self, **keywords):
        schema, name = {"type": "object", "properties": {"a": {"type": "string", **keywords}}}, f"t{len(self.tools)}"
        self.tools.append(
            {
                "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
                "responses": {"type": "function", "name": name, "parameters": schema},
                "messages": {"name": name, "input_schema": schema},
            }[self.api]
        )

    def text(self, words, **keys):
        return {**text(words, **keys), "type": "input_text" if self.api == "responses" else "text"}

    def image(self, kind):
        number = next(self._numbers)
        gif = base64.b64encode(b"GIF89a" + bytes([number % 250 + 1, 0, 1, 0]) + bytes(8)).decode()
        data = self.mark(kind, gif if kind == "gif" else png(number)["image_url"]["url"].partition(",")[2])
        declared = "image/gif" if kind == "gif" else "image/png"
        return {
            "chat": {"type": "image_url", "image_url": {"url": f"data:{declared};base64,{data}"}},
            "responses": {"type": "input_image", "image_url": f"data:{declared};base64,{data}"},
            "messages": {"type": "image", "source": {"type": "base64", "media_type": declared, "data": data}},
        }[self.api]

    def document(self):
        data = self.mark("pdf")
        return {
            "chat": {"type": "file", "file": {"file_data": data}},
            "responses": {"type": "input_file", "file_data": data},
            "messages": {"type": "document", "source": {"type": "base64", "media_type": "a/pdf", "data": data}},
        }[self.api]

    def grow(self, feature):
        """By one turn of the model's, and what answers it."""
        if feature in ("png", "gif", "bad png"):
            self.use_tool(output=[self.text("shot"), self.image(feature)])
        elif feature == "pdf":
            self.use_tool(output=[self.text("read"), self.document()])
        elif feature == "token":
            self.use_tool(output=self.mark("token", f"<|end{next(self._numbers)}|>"))
        elif feature in ("pattern", "format"):
            self.add_tool(**{feature: (value := f"^v{next(self._numbers)}$")})
            self.mark(feature, f'"{feature}": "{value}"')
            self.use_tool()
        elif feature in ("parallel", "odd name"):
            self.use_tool(count=1 + (feature == "parallel"), name="files.read" if feature == "odd name" else "tool")
        elif feature == "no result":
            self.use_tool(answered=False)
            self.ask()
        elif feature == "marker" and self.api != "responses":
            self.say()
            self.ask("Go on", self.text("cached", cache_control={"type": self.mark("marker")}))
        else:
            self.say()
            self.ask(**{"stamp": self.mark("key")} if feature == "key" else {})
            self.entries += [system("Be brief.")] * (feature == "late system")

    def refusing(self, *features):
        """A check that says which of these a request has."""

        def faults(request):
            spelt = json.dumps(request)
            marked = {kind for mark, kind in self.marks.items() if mark in spelt}
            return [each for each in features if each in marked or (each in _FORMS and re.search(_FORMS[each], spelt))]

        return faults

    def missing_from(self, request):
        return {kind for mark, kind in self.marks.items() if mark not in json.dumps(request)}


_FORMS = {
    "odd name": r"files\.read",
    "late system": r'"role": "system"',
    "parallel": r'"path\\?": \\?"a\\?"}"?}+, {"(id|type)": "(call_|function_call"|tool_use")',
    "no result": r"No result was recorded",  # it takes the client's own bytes, and not what chatmend supplies
}
FEATURES = ["plain", "png", "gif", "bad png", "pdf", "token", "pattern", "format", "marker", "key", *_FORMS]
