"""A file of one or more conversations, read so that it can be written back in the same form."""

from dataclasses import dataclass, field
from typing import Any

from proxy.repair import codec
from proxy.repair.chat import is_chat_request
from proxy.repair.history import Hints
from proxy.repair.order import DIALECTS
from proxy.repair.plan import check_switches
from proxy.repair.profiles import PROFILES

from . import CAPTURE_KEY, CAPTURE_VERSION, CHAT_CAPTURE_VERSION
from .conversation import Conversation
from .forms import BROKEN, Encoding, Unreadable, api_of, is_message, no_messages, refuse_other_formats, to_utf8
from .splice import Splicer


@dataclass
class _Piece:
    """A line, or the whole of a JSON document."""

    text: bytes
    value: Any = None
    conversation: Conversation | None = None  # if it holds a whole one

    def written(self) -> bytes:
        held = self.conversation
        if held is None or not held.repairs:
            return self.text
        new: Any = held.repaired
        if held.captured:
            new = {**self.value, "request": new}
        elif isinstance(self.value, list):
            new = new[held.key]
        return Splicer(self.text, held.entries, held.stored).rewrite(self.value, new)


@dataclass
class Transcript:
    conversations: list[Conversation]
    broken_lines: list[int]
    _encoding: Encoding
    _pieces: list[_Piece] = field(repr=False)
    _by_line: Conversation | None  # the conversation whose entries are the pieces

    @classmethod
    def read(cls, data: bytes, api: str | None = None) -> "Transcript":
        """Without `api`, the content says which it is."""
        text, encoding = to_utf8(data)
        if not text.strip():
            raise Unreadable("the file is empty")
        pieces, broken = _split(text)
        by_lines = len(pieces) > 1
        refuse_other_formats([piece.value for piece in pieces])
        for number, piece in enumerate(pieces, 1):
            piece.conversation = _conversation_in(piece.value, number if by_lines else None, api)
        conversations = [piece.conversation for piece in pieces if piece.conversation]
        by_line = None
        entries = [None if piece.conversation else piece.value for piece in pieces]
        if any(entries) and (by_line := _of_entries(entries, api)):
            by_line.lines = list(range(1, len(pieces) + 1))
            conversations.append(by_line)
        if not conversations:
            raise no_messages()
        return cls(conversations, broken, encoding, pieces, by_line)

    def written(self) -> bytes:
        """The file with whatever repairs its conversations have had."""
        if self._by_line is None or not self._by_line.repairs:
            return self._encoding.restore(b"".join([piece.written() for piece in self._pieces]))
        newline = _line_end(self._pieces[0].text) or b"\n"
        lines = []
        for entry in self._by_line.entries:
            piece = self._pieces[entry.sources[0]] if entry.sources else None
            if piece is None:
                line = codec.encode(entry.value)
            elif piece.conversation or entry.value is piece.value:
                line = piece.written()
            else:
                line = Splicer(piece.text, [], []).rewrite(piece.value, entry.value)
            lines.append(line if _line_end(line) else line + newline)
        text = b"".join(lines)
        if not _line_end(self._pieces[-1].text):
            text = text.removesuffix(_line_end(text))
        return self._encoding.restore(text)


def _split(text: bytes) -> tuple[list[_Piece], list[int]]:
    """One piece if the text is one JSON document, or else a piece for each line."""
    pieces = [_Piece(line) for line in text.splitlines(keepends=True)]
    filled = [(number, piece) for number, piece in enumerate(pieces, 1) if not piece.text.isspace()]
    error = None
    if len(filled) == 1 or not _parses(filled[0][1]):
        try:
            return [_Piece(text, codec.load(text))], []
        except ValueError as whole_file:
            error = Unreadable(f"not JSON or JSON Lines: {whole_file}")
    broken = [number for number, piece in filled if not _parses(piece)]
    # A document that is cut or misspelt can have a few lines that look like JSON Lines.
    opening = filled[0][1].text.strip()
    is_open = opening.endswith((b"[", b"{", b",")) and not opening.startswith(b'{"role"')
    opens_document = is_open or opening.startswith(b"[")
    objects = sum(isinstance(piece.value, dict) for piece in pieces)
    if error and objects <= (len(broken) if opens_document else 0):
        raise error
    return pieces, broken


def _parses(piece: _Piece) -> bool:
    try:
        piece.value = codec.load(piece.text)
    except ValueError:
        piece.value = BROKEN
        return False
    return True


def _conversation_in(value: Any, line: int | None, api: str | None) -> Conversation | None:
    if isinstance(value, dict) and CAPTURE_KEY in value:
        return _captured(value, line)
    if isinstance(value, list):
        refuse_other_formats(value)
        return _of_entries(value, api, line)
    if is_chat_request(value) and api != "responses":
        refuse_other_formats(value["messages"])
        if not value["messages"] or any(map(is_message, value["messages"])):
            chosen = api or api_of(value)
            if chosen == "responses":
                raise Unreadable("these are Responses items under `messages`; a Responses request has them in `input`")
            return Conversation(value, line, api=chosen)
    elif api in (None, "responses") and _is_responses_request(value):
        return Conversation(value, line, api="responses")
    return None


def _is_responses_request(value: Any) -> bool:
    given = value.get("input") if isinstance(value, dict) and "role" not in value and "type" not in value else None
    if isinstance(given, list):
        return "model" in value or any(is_message(entry, "responses") for entry in given)
    return isinstance(given, str) and "model" in value


def _of_entries(entries: list[Any], api: str | None, line: int | None = None) -> Conversation | None:
    chosen = api or api_of({"messages": entries})
    holds_messages = not entries or any(is_message(entry, chosen) for entry in entries)
    return Conversation({DIALECTS[chosen].key: entries}, line, api=chosen) if holds_messages else None


def _captured(capture: dict[str, Any], line: int | None) -> Conversation:
    if capture[CAPTURE_KEY] not in (CHAT_CAPTURE_VERSION, CAPTURE_VERSION):
        raise Unreadable(f"this capture is not in format 1 or {CAPTURE_VERSION}; it needs a newer chatmend")
    api = capture.get("api") if capture[CAPTURE_KEY] == CAPTURE_VERSION else "chat"
    profile, learned = capture.get("profile"), capture.get("learned") or {}
    try:
        is_readable = api in list(DIALECTS) and DIALECTS[str(api)].read(capture.get("request"), Hints())
        if not (is_readable and isinstance(learned, dict) and profile in list(PROFILES)):
            raise ValueError("it lacks its request, a known API or a known profile")
        check_switches(learned)
    except ValueError as error:
        raise Unreadable(f"this capture is damaged: {error}") from None
    return Conversation(capture["request"], line, captured=(str(profile), learned), api=str(api))


def _line_end(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else line[-1:] if line.endswith((b"\n", b"\r")) else b""
