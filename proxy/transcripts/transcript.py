"""A file of one or more conversations, read so that it can be written back in the same form."""

from dataclasses import dataclass, field
from typing import Any

from proxy import codec
from proxy.apis import APIS
from proxy.errors import listing
from proxy.splice import Splicer

from .conversation import Conversation, Path
from .finding import Wanted, in_usual_place, key_of, keys_in, of_entries, searched
from .forms import BrokenLine, Unreadable, no_messages, recoded, refuse_other_formats, to_utf8
from .sessions import Session, session_in

_USUAL_PATHS = {(), *((api.key,) for api in APIS.values())}


@dataclass
class _Text:
    """A line, or the whole of a JSON document."""

    text: bytes
    value: Any = None
    conversations: list[Conversation] = field(default_factory=list)  # the whole ones that it holds

    def written(self) -> bytes:
        if not (damaged := [each for each in self.conversations if each.repairs]):
            return self.text
        entries = {id(each.stored): each.entries for each in damaged}
        return Splicer(self.text, entries).rewrite(self.value, _with_repairs(self.value, damaged, 0))


@dataclass
class Transcript:
    conversations: list[Conversation]
    broken_lines: list[int]
    passed_over: list[str]  # keys beside the usual one that hold messages too
    partly_read: list[str]  # keys under which some lists are no whole conversation
    _encoding: str
    _pieces: list[_Text] = field(repr=False)
    _by_line: Conversation | None  # the conversation whose entries are the pieces
    session: Session | None = None  # An agent's own file is checked, and never written.

    @classmethod
    def read(cls, data: bytes, wanted: Wanted, name: str = "") -> "Transcript":
        text, encoding = to_utf8(data)
        if not text.strip():
            raise Unreadable("the file is empty")
        pieces, broken = _split(text)
        objects = {number: piece.value for number, piece in enumerate(pieces, 1) if isinstance(piece.value, dict)}
        if session := session_in(objects, name):
            return cls(
                [Conversation(session.request, api=APIS[session.api])], broken, [], [], encoding, [], None, session
            )
        refuse_other_formats([piece.value for piece in pieces])
        by_line, passed_over = _find_conversations(pieces, wanted)
        if not (by_line or any(piece.conversations for piece in pieces)):
            raise no_messages()
        for number, piece in enumerate(pieces, 1):
            piece.conversations += () if by_line else _unread_rows(piece)
            for each in piece.conversations:
                each.line = number if len(pieces) > 1 else None
        conversations = [each for piece in pieces for each in piece.conversations]
        _mark_examples(conversations, wanted, len(pieces) > 1 or name.lower().endswith((".jsonl", ".ndjson")))
        if by_line:
            by_line.lines, by_line.is_example = list(range(1, len(pieces) + 1)), bool(wanted.examples)
            conversations.append(by_line)
        read = {key_of(each.path) for each in conversations if each.path not in _USUAL_PATHS and not each.not_checked}
        partial = (key for piece in pieces if read for key in keys_in(piece.value, whole=False))
        partial = (key for key in partial if key in read or not wanted.keys)
        return cls(conversations, broken, passed_over, list(dict.fromkeys(partial)), encoding, pieces, by_line)

    def written(self) -> bytes:
        """The file with whatever repairs its conversations have had."""
        return recoded(self._as_utf8(), "utf-8", self._encoding)

    def _as_utf8(self) -> bytes:
        if self._by_line is None or not self._by_line.repairs:
            return b"".join([piece.written() for piece in self._pieces])
        newline = _line_end(self._pieces[0].text) or b"\n"
        lines = []
        for entry in self._by_line.entries:
            piece = self._pieces[entry.sources[0]] if entry.sources else None
            if piece is None:
                line = codec.encode(entry.value)
            elif piece.conversations or entry.value is piece.value:
                line = piece.written()
            else:
                line = Splicer(piece.text).rewrite(piece.value, entry.value)
            lines.append(line if _line_end(line) else line + newline)
        text = b"".join(lines)
        if not _line_end(self._pieces[-1].text):
            text = text.removesuffix(_line_end(text))
        return text


def _split(text: bytes) -> tuple[list[_Text], list[int]]:
    """One piece if the text is one JSON document, or else a piece for each line."""
    pieces = [_Text(line) for line in text.splitlines(keepends=True)]
    filled = [(number, piece) for number, piece in enumerate(pieces, 1) if not piece.text.isspace()]
    error = None
    if len(filled) == 1 or not _parses(filled[0][1]):
        try:
            return [_Text(text, codec.load(text))], []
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


def _parses(piece: _Text) -> bool:
    try:
        piece.value = codec.load(piece.text)
    except ValueError:
        piece.value = BrokenLine.of(piece.text)
        return False
    return True


def _find_conversations(pieces: list[_Text], wanted: Wanted) -> tuple[Conversation | None, list[str]]:
    """Gives each piece its own. Returns the one whose entries are the pieces, and the keys that were passed over.

    Other keys are searched only if the usual places hold no message. Beside those, they are likely metadata.
    """
    by_line = None
    if not wanted.keys:
        for piece in pieces:
            piece.conversations = list(filter(None, [in_usual_place(piece.value, wanted.chosen_api)]))
        entries = [None if piece.conversations else piece.value for piece in pieces]
        by_line = of_entries(entries, wanted.chosen_api) if any(entries) else None
    usual = [each for piece in pieces for each in piece.conversations]
    keys = list(dict.fromkeys(key for piece in pieces for key in keys_in(piece.value)))
    if by_line or any(each.stored for each in usual) or not (keys or wanted.keys):
        return by_line, [key for key in keys if key and (key,) not in _USUAL_PATHS]
    if absent := [key for key in wanted.plain_keys if key not in keys]:
        there = f", but there are under {listing(keys)}" if keys else ""
        raise Unreadable(f"there are no messages under {listing(absent)}{there}")
    for piece in pieces:
        piece.conversations = searched(piece.value, wanted)
    return None, []


def _unread_rows(piece: _Text) -> list[Conversation]:
    """A line, or an entry of an array, may be in a dialect that shows no message to us."""
    is_array = any(isinstance(step, int) for each in piece.conversations for step in each.path[:1])
    read = {each.path[:is_array] for each in piece.conversations}
    rows: dict[Path, Any] = {(place,): row for place, row in enumerate(piece.value)} if is_array else {(): piece.value}
    return [
        Conversation({}, path, not_checked="a form in which no conversation was found")
        for path, row in rows.items()
        if path not in read and row and isinstance(row, dict | list) and not keys_in(row)
    ]


def _mark_examples(conversations: list[Conversation], wanted: Wanted, is_json_lines: bool) -> None:
    """A set of conversations is taken for training data, in which a made-up result would do harm."""
    for each in conversations:
        is_listed = is_json_lines or any(isinstance(step, int) for step in each.path)
        seems_one = is_listed and not each.captured
        each.is_example = seems_one if wanted.examples is None else wanted.examples


def _with_repairs(value: Any, damaged: list[Conversation], depth: int) -> Any:
    """`value` is `depth` steps along the path of each of these. What is on no such path stays the same object."""
    by_step: dict[str | int, list[Conversation]] = {}
    for each in damaged:
        if len(each.path) == depth:
            return each.repaired[each.key]
        by_step.setdefault(each.path[depth], []).append(each)
    new = value.copy()
    for step, inside in by_step.items():
        new[step] = _with_repairs(value[step], inside, depth + 1)
        if isinstance(step, str) and len((own := inside[0]).path) == depth + 1:  # such as `tools`, beside the list
            for key in own.request.keys() - own.repaired.keys():
                new.pop(key, None)
            new |= {
                key: each for key, each in own.repaired.items() if key != own.key and each is not own.request.get(key)
            }
    return new


def _line_end(line: bytes) -> bytes:
    return b"\r\n" if line.endswith(b"\r\n") else line[-1:] if line.endswith((b"\n", b"\r")) else b""
