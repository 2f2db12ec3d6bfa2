"""The session files of Claude Code, Codex and pi, read as each agent reads its own on resuming."""

import shlex
from dataclasses import dataclass, field
from typing import Any

from proxy import codec
from proxy.apis import APIS
from proxy.codec import Json
from proxy.history.content import dig, listed, plain_text, text_of, type_of

Lines = dict[int, Json]  # a file's objects, by their line's number


@dataclass
class Session:
    agent: str
    resuming: list[str]  # the agent's command
    api: str
    entries: list[Json] = field(default_factory=list)
    lines: list[list[int]] = field(default_factory=list)  # for each entry: its line, or a line for each of its blocks
    lost_parent: tuple[int, int] | None = None  # the line whose parent is missing, and how many messages that hides

    @property
    def request(self) -> Json:
        return {APIS[self.api].key: self.entries}

    @property
    def command(self) -> str:
        return shlex.join(["chatmend", "run", "--", *self.resuming])

    def add(self, entry: Json, line: int) -> None:
        self.entries.append(entry)
        self.lines.append([line])

    def line_of(self, index: int | None, block: int | None) -> int | None:
        if index is None:
            return None
        return self.lines[index][min(block or 0, len(self.lines[index]) - 1)]


def session_in(lines: Lines, file: str) -> Session | None:
    for entry in lines.values():
        if "role" in entry or "messages" in entry:
            return None
        if type_of(entry) in ("session_meta", "response_item") and "payload" in entry:
            return _codex(lines)
        if "parentUuid" in entry:
            return _claude_code(lines)
        if (type_of(entry) == "session" and "cwd" in entry) or ("parentId" in entry and "message" in entry):
            return _pi(lines, file)
    return None


def _chain(lines: Lines, last: int, own_key: str, parent_key: str, session: Session) -> list[int]:
    """Return the lines from the root to `last`. The agent stops without a word at a parent that is missing."""
    by_id = {text_of(entry.get(own_key)): line for line, entry in lines.items()}
    chain = {last: None}
    while parent := text_of(lines[last].get(parent_key)):
        if parent not in by_id or by_id[parent] in chain:
            hidden = sum(line < last and line not in chain and "message" in entry for line, entry in lines.items())
            session.lost_parent = (last, hidden) if hidden else None
            break
        chain[last := by_id[parent]] = None
    return list(reversed(chain))


def _claude_code(lines: Lines) -> Session:
    """Each block has a line of its own. A compaction starts a new chain."""
    said = {line: e for line, e in lines.items() if type_of(e) in ("user", "assistant") and dig(e, "message", "role")}
    said = {line: entry for line, entry in said.items() if not entry.get("isSidechain")} or said
    session = Session("Claude Code", ["claude", "--resume"], "messages")
    if not said:
        return session
    session.resuming += filter(None, [text_of(said[max(said)].get("sessionId"))])
    chain = [line for line in _chain(lines, max(said), "uuid", "parentUuid", session) if line in said]
    places: dict[str, int] = {}  # by the id of a reply
    for line in _with_parallel_calls(said, chain):
        message, reply = said[line]["message"], text_of(dig(said[line], "message", "id"))
        if said[line].get("isApiErrorMessage"):
            continue
        content = message.get("content")
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        if reply not in places and dig(next(reversed(session.entries), None), "role") != message["role"]:
            session.entries.append({"role": message["role"], "content": []})
            session.lines.append([])
        place = places.setdefault(reply, len(session.entries) - 1) if reply else -1
        session.entries[place]["content"] += blocks
        session.lines[place] += [line] * len(blocks) or [line] * (not session.lines[place])
    for place, entry in enumerate(session.entries):  # It sends results first.
        if entry["role"] == "user" and entry["content"]:
            pairs = sorted(
                zip(entry["content"], session.lines[place], strict=False), key=lambda pair: not _answers(pair[0])
            )
            entry["content"], session.lines[place] = [each for each, _ in pairs], [each for _, each in pairs]
    return session


def _answers(block: Any) -> str:
    return text_of(dig(block, "tool_use_id"))


def _with_parallel_calls(said: Lines, chain: list[int]) -> list[int]:
    """Calls of one reply, and their results, branch off the chain. Claude Code takes them back in."""

    def blocks(line: int) -> list[Any]:
        return listed(dig(said[line], "message", "content"))

    replies = {text_of(dig(said[line], "message", "id")) for line in chain} - {""}
    kept = {*chain, *(line for line in said if text_of(dig(said[line], "message", "id")) in replies)}
    unanswered = {text_of(dig(each, "id")) for line in kept for each in blocks(line)} - {""}
    unanswered -= {_answers(each) for line in kept for each in blocks(line)}
    return sorted(kept | {line for line in said if not unanswered.isdisjoint(map(_answers, blocks(line)))})


def _codex(lines: Lines) -> Session:
    session = Session("Codex", ["codex", "resume"], "responses")
    for line, entry in lines.items():
        kind, payload = type_of(entry), entry.get("payload")
        if kind == "session_meta" and len(session.resuming) == 2:
            session.resuming += filter(None, [text_of(dig(payload, "id"))])
        elif kind == "response_item" and isinstance(payload, dict):
            session.add(payload, line)
        elif kind == "compacted":
            session.entries, session.lines = [], []
            for item in listed(dig(payload, "replacement_history")) or [_user(dig(payload, "message"))]:
                session.add(item, line)
        elif type_of(payload) == "thread_rolled_back" and type(turns := dig(payload, "num_turns")) is int and turns > 0:
            starts = [place for place, item in enumerate(session.entries) if dig(item, "role") == "user"][-turns:]
            for start in starts[:1]:
                del session.entries[start:], session.lines[start:]
    return session


def _pi(lines: Lines, file: str) -> Session:
    """Its first format has no ids, so every line counts."""
    session = Session("pi", ["pi", "--session", file], "chat")
    last = max(lines)
    chain = _chain(lines, last, "id", "parentId", session) if "parentId" in lines[last] else list(lines)
    for line in [each for each in chain if type_of(lines[each]) == "compaction"][-1:]:
        first_id, first_index = lines[line].get("firstKeptEntryId", ""), lines[line].get("firstKeptEntryIndex")
        kept = (each for each in chain if lines[each].get("id") == first_id or each - 1 == first_index)
        chain = chain[chain.index(next(kept, line)) :]
        session.add(_user(lines[line].get("summary")), line)
    for line in chain:
        if isinstance(message := lines[line].get("message"), dict) and (entry := _from_pi(message)):
            session.add(entry, line)
    return session


def _from_pi(message: Json) -> Json | None:
    """Return it as a chat message. pi leaves out a reply that failed, was stopped or is empty."""
    role, content = message.get("role"), message.get("content")
    if role == "toolResult":
        return {"role": "tool", "tool_call_id": message.get("toolCallId"), "content": plain_text(content) or "-"}
    if role != "assistant":
        return _user(plain_text(content))
    calls = [
        {
            "id": each.get("id"),
            "type": "function",
            "function": {"name": each.get("name"), "arguments": codec.to_text(each.get("arguments", {}))},
        }
        for each in listed(content)
        if type_of(each) == "toolCall"
    ]
    if message.get("stopReason") in ("error", "aborted") or not (calls or plain_text(content).strip()):
        return None
    return {"role": "assistant", "content": plain_text(content), **({"tool_calls": calls} if calls else {})}


def _user(text: Any) -> Json:
    """An image or a command's output has no text here, but the agent does send something."""
    return {"role": "user", "content": text_of(text).strip() or "-"}
