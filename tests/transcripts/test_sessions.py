"""Session files in the forms that Claude Code, Codex, pi and Cline write. Those of the real agents are in tests/e2e."""

import json

import pytest

from proxy.repair import repair
from tests.support import items
from tests.support.messages import assistant, calls, chat, text, user
from tests.support.running import chatmend


@pytest.fixture
def check(tmp_path):
    def run(*entries):
        (file := tmp_path / "s.jsonl").write_text("".join(json.dumps(each) + "\n" for each in entries))
        return json.loads(chatmend("check", file, "--format", "json").stdout)

    return run


def found(report):
    return [(each["line"], each["rule"]) for each in report["defects"]]


def claude(name, parent, role, *blocks, reply=None, **keys):
    message = {"role": role, "content": list(blocks), **({"id": reply} if reply else {})}
    return {"type": role, "uuid": name, "parentUuid": parent, "sessionId": "s", "message": message, **keys}


PARALLEL = [
    claude("u", None, "user", text("Read both")),
    claude("a1", "u", "assistant", items.tool_use("c1"), reply="m1"),
    claude("a2", "a1", "assistant", items.tool_use("c2"), reply="m1"),
    claude("r1", "a1", "user", items.tool_result("c1")),
    claude("r2", "a2", "user", items.tool_result("c2")),
    claude("end", "r2", "assistant", text("Done."), reply="m2"),
]


def test_claude_code_along_its_parents(check):
    assert found(check(*PARALLEL)) == []
    assert found(check(*PARALLEL[:3], *PARALLEL[4:])) == [(2, "missing-result")]
    abandoned = claude("x", "end", "assistant", items.tool_use("c9"), reply="m9")
    aside = claude("y", None, "assistant", items.tool_use("c8"), reply="m8", isSidechain=True)
    assert found(check(*PARALLEL, abandoned, claude("u2", "end", "user", text("Again")), aside)) == []


def test_a_missing_parent_is_reported_with_what_it_hides(check):
    (defect,) = check(*PARALLEL, claude("u2", "gone", "user", text("Go on")))["defects"]
    assert (defect["line"], defect["rule"], "hides 6 " in defect["message"]) == (7, "missing-parent", True)
    circle = [claude("a", "b", "user", text("One")), claude("b", "a", "assistant", text("Two"))]
    assert found(check(*circle)) == []


def test_damage_before_the_last_compaction_does_not_count(check):
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "b", "parentUuid": None}
    assert found(check(*PARALLEL[:3], boundary, claude("s", "b", "user", text("Summary")))) == []

    codex = [{"type": "response_item", "payload": each} for each in (user(), items.function_call(), user())]
    assert found(check(*codex)) == [(2, "missing-result")]
    assert found(check(*codex, {"type": "compacted", "payload": {"replacement_history": [user()]}})) == []
    undone = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 2}}
    assert found(check(*codex, undone, codex[0])) == []

    made = {"role": "assistant", "content": [{"type": "toolCall", "id": "c1", "name": "read", "arguments": {}}]}
    pi = [
        {"type": "message", "id": f"e{n}", "parentId": f"e{n - 1}" if n else None, "message": each}
        for n, each in enumerate((user(), made, user()))
    ]
    assert found(check(*pi)) == [(2, "missing-result")]
    for first_kept, defects in (("e2", []), ("e1", [(2, "missing-result")])):
        compaction = {
            "type": "compaction",
            "id": "k",
            "parentId": "e2",
            "summary": "So.",
            "firstKeptEntryId": first_kept,
        }
        assert found(check(*pi, compaction)) == defects


def test_a_result_in_the_users_text_is_never_denied(tmp_path):
    said = user([text("[read_file for 'a.txt'] Result:"), text("Hello")])
    (file := tmp_path / "api_conversation_history.json").write_text(
        json.dumps([user(), assistant([items.tool_use()]), said])
    )
    assert (chatmend("check", file).returncode, chatmend("repair", file).stdout) == (0, file.read_bytes())
    for request in (
        items.messages(*json.loads(file.read_text())),
        chat(user(), calls(), said),
        items.responses(user(), items.function_call(), user("<tool_response>Hello")),
    ):
        sent = json.dumps(repair(request).request)
        assert ("No result" in sent, "message that follows" in sent, "Hello" in sent) == (False, True, True)


def test_messages_that_were_not_read_are_named(check):
    report = check({"query": [user()], "response": [calls()]}, {"query": [user()], "response": [assistant()]})
    assert [each["message"] for each in report["not_checked"]] == ["messages under `response`"]
