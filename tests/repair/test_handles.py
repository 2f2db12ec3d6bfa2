"""The shared rules need nothing of chat: here they repair a made-up API with a flat list of items."""

from proxy.repair.engine import Dialect, run
from proxy.repair.handles import Call, Result, is_json_object, read_id
from proxy.repair.history import History
from proxy.repair.plan import make_plan
from proxy.repair.rules import arguments, call_ids, results, tools


def field(key):
    def write(self, value):
        self.raw = {**self.raw, key: value}

    return property(lambda self: self.raw.get(key)), write


class Ask(Call):
    arguments, _write_arguments = field("with")
    written_id, write_id = field("ref")
    _, set_name = field("ask")
    is_hollow = False

    def __init__(self, raw, item):
        self.raw, self.turn, self.index, self.results = raw, item, item.index, []
        self.id = self.client_id = read_id(raw.get("ref"))
        self.name, self.sound = raw["ask"], is_json_object(raw["with"])

    def set_arguments(self, text):
        self._write_arguments(text)
        self.sound = True


class Item(Result):
    content, set_content = field("answer")
    call_id, set_call_id = field("ref")
    tool_name = None

    def __init__(self, raw, index=None):
        self.raw, self.index, self.sources = raw, index, () if index is None else (index,)
        self.role, self.owner = "assistant" if "ask" in raw else "tool", None
        self.calls = [Ask(raw, self)] if "ask" in raw else []


class Flat(History):
    declare_tool = edit_tools = mend_all_text = add_nudges = tools = None  # no rule below needs them

    def __init__(self, request, hints):
        super().__init__(request, hints)
        self.items = [Item(raw, index) for index, raw in enumerate(request["items"])]
        self.calls = [call for item in self.items for call in item.calls]

    def steps(self):
        return self.items

    def results(self):
        return [item for item in self.items if item.role == "tool"]

    def tool_names(self):
        return set()

    def remove(self, steps):
        self.items = [item for item in self.items if item not in steps]

    def remove_calls(self, calls):
        self.remove([call.turn for call in calls])

    def join_results(self, results):
        results[0].set_content("+".join(each.content for each in results))

    def supply_results(self, calls, text):
        for call in calls:
            call.link(answer := Item({"ref": call.id, "answer": text}))
            self.items.insert(self.items.index(call.turn) + 1, answer)
            self.report(call)

    def finished(self):
        return {"items": [(item.calls or [item])[0].raw for item in self.items]}, ()


IN_PLACE = (
    arguments.misencoded_arguments,
    results.orphan_result,
    call_ids.missing_call_id,
    call_ids.duplicate_call_id,
    results.duplicate_result,
    results.result_content,
)
FLAT = Dialect(
    "flat",
    "items",
    Flat,
    (),
    IN_PLACE,
    (results.missing_result,),
    (arguments.invalid_arguments, tools.tool_name_format),
)


def test_the_shared_rules_on_another_api():
    items = [
        {"ref": "gone", "answer": "orphan"},
        {"ask": "a.b", "ref": "1", "with": "{'n': 1}"},
        {"answer": {"ok": True}},
        {"ask": "f", "ref": "2", "with": "{}"},
        {"ref": "2", "answer": "x"},
        {"ref": "2", "answer": "y"},
        {"ask": "f", "ref": "3", "with": '{"cut'},
    ]
    plan = make_plan({"tool-name-format": True, "missing-result": {"text": "?"}, "invalid-arguments": {"note": "!"}})
    assert run({"items": items}, plan, FLAT).request["items"] == [
        {"ask": "a_b", "ref": "1", "with": '{"n": 1}'},
        {"ref": "1", "answer": '{"ok":true}'},
        {"ask": "f", "ref": "2", "with": "{}"},
        {"ref": "2", "answer": "x+y"},
        {"ask": "f", "ref": "3", "with": "{}"},
        {"ref": "3", "answer": "!\n\n?"},
    ]
