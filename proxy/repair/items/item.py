"""Items and calls as the rules see them. Both copy on write, so the client's request never changes."""

from collections.abc import Collection
from typing import Any, ClassVar, Literal

from ..content import as_content, is_blank, type_of, without_keys
from ..handles import Call, Json, Result, Step, read_id

# A record is of a tool that the provider ran itself. No rule knows what "other" is.
Kind = Literal["speech", "reasoning", "call", "result", "record", "other"]

_NO_PAYLOAD = {"type", "role", "content", "name", "id", "status", "phase", "model", "stop_reason", "usage", "timestamp"}


class Item(Result):
    """Whatever the model made has the role "assistant", and an item of kind "other" has none."""

    __slots__ = ("call", "kind", "loose", "raw")

    def __init__(self, raw: Any, kind: Kind, role: str | None, index: int | None) -> None:
        self.raw = raw
        self.kind = kind
        self.role = role
        self.index = index
        self.sources = () if index is None else (index,)
        self.calls = ()  # pairing sees them through a Batch
        self.owner: ItemCall | None = None
        self.call: ItemCall | None = None
        self.loose = False  # a result that pairing is to leave alone

    @property
    def stands_alone(self) -> bool:
        return self.loose

    @property
    def message(self) -> object:
        """The same for all the items of one message."""
        return self

    @property
    def message_keys(self) -> Json:
        raise NotImplementedError

    @property
    def thought(self) -> str:
        """The text of reasoning."""
        raise NotImplementedError

    @property
    def signature(self) -> Any:
        """The signature or ciphertext of reasoning."""
        raise NotImplementedError

    @property
    def is_plain(self) -> bool:
        """Whether this is reasoning in the form that providers who sign theirs refuse."""
        raise NotImplementedError

    @property
    def is_seated(self) -> bool:
        """False for a result that is in a message of the wrong role."""
        return True

    @property
    def is_bound(self) -> bool:
        """Whether this is reasoning that providers take only together with the item behind it."""
        return False

    @property
    def needs_next(self) -> bool:
        return self.is_bound

    @property
    def has_payload(self) -> bool:
        """Whether its message has text or data under a key that we do not know."""
        return any(
            isinstance(value, str | list | dict) and not (key.startswith("_") or "metadata" in key or is_blank(value))
            for key, value in self.message_keys.items()
            if key not in _NO_PAYLOAD
        )

    @property
    def is_blank_speech(self) -> bool:
        return self.kind == "speech" and is_blank(self.content)

    def set_thought(self, text: str) -> None:
        raise NotImplementedError

    def sendable_content(self) -> Any:
        """Both APIs keep gaining kinds of part, so whatever has a `type` is one."""
        content = self.content
        return content if isinstance(content, list) and all(map(type_of, content)) else as_content(content)

    def unlink(self) -> None:
        if self.call:
            del self.call.turn, self.call.results, self.call.updates
            self.call = None

    def set(self, key: str, value: Any) -> None:
        self.raw = {**self.raw, key: value}

    def remove_keys(self, keys: Collection[str]) -> bool:
        before, self.raw = self.raw, without_keys(self.raw, keys)
        return self.raw is not before


class ItemCall(Call):
    __slots__ = ("is_open", "item", "may_be_answered", "updates")

    id_key: ClassVar[str]
    results: list[Item]

    def __init__(self, item: Item) -> None:
        self.item = item
        self.index = item.index
        self.id = self.client_id = read_id(item.raw.get(self.id_key))
        name = item.raw.get("name")
        self.name = name if isinstance(name, str) and not is_blank(name) else None
        self.results = []
        self.updates: tuple[Item, ...] | list[Item] = ()  # further results, which are right wherever they stand
        self.is_open = False  # it runs in the background, so all its results are updates
        self.may_be_answered = False  # by something that we cannot read
        self.turn = item

    @property
    def raw(self) -> Json:  # type: ignore[override]
        return self.item.raw  # type: ignore[no-any-return]

    @property
    def block(self) -> int | None:
        return self.item.block

    @property
    def written_id(self) -> Any:
        return self.raw.get(self.id_key)

    @property
    def is_hollow(self) -> bool:
        return self.has_checked_name and not (self.id or self.name) and is_blank(self.arguments)

    @property
    def is_paired_by_guess(self) -> bool:
        """False for a kind of call that only a result with its very id can answer."""
        return True

    def set_name(self, name: str) -> None:
        self.name = name
        self.item.set("name", name)

    def write_id(self, new_id: str) -> None:
        self.item.set(self.id_key, new_id)
        for each in self.updates:
            each.set_call_id(new_id)

    @property
    def wants_result(self) -> bool:
        return not (self.is_open or (self.may_be_answered and not self.results))

    def add_update(self, result: Item) -> None:
        result.loose = True
        if not isinstance(self.updates, list):
            self.updates = []
        self.updates.append(result)


class Batch(Step):
    """Calls that the model made together."""

    __slots__ = ()

    calls: list[ItemCall]

    def __init__(self, first: Item, place: int) -> None:
        self.role = "assistant"
        self.index = first.index
        self.sources = (place,)  # only their order counts
        self.calls = []

    @property
    def content(self) -> None:
        return None
