import re

from tests.support.running import chatmend


def test_the_demo():
    done = chatmend("demo", env={"HTTP_PROXY": "http://127.0.0.1:9", "CHATMEND_MODE": "observe"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert re.findall(rb"(?:directly|chatmend): +(\d+)", done.stdout) == [b"400", b"200"] * 5
    assert b'chatmend_repairs_total{rule="empty-assistant",upstream="default"} 12' in done.stdout


def test_rules_are_listed_explained_and_found_by_an_error():
    assert len(re.findall(rb"^[a-z]+-[a-z-]+ ", chatmend("rules").stdout, re.MULTILINE)) == 112
    explained = chatmend("rules", "invalid-arguments").stdout
    assert all(words in explained for words in (b"Before:", b'"arguments":"{}"', b"invalid_tool_call_format"))
    assert chatmend("rules", "Error 400: Invalid JSON format in tool call arguments").stdout == explained
    assert b"did you mean 'late-system'" in chatmend("rules", "late-sytem").stderr
    assert b"no rule is known for this error" in chatmend("rules", "Bad Request").stderr
