"""A chat request under repair."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, cast

from ..before import ReachesAcross
from ..builders import result, tool, user
from ..content import is_blank
from ..handles import SYSTEM_ROLES, Call, Json, Result, Step
from ..history import Hints, History, Nudge, Repair
from ..pieces import Namer, Piece, first_of_each
from ..tokens import tokens_in
from . import removable
from .markers import pass_marker_back
from .merging import merge
from .turns import ChatCall, Turn, is_marked_prefill, trailing_empties


class ChatHistory(History):
    calls: list[ChatCall]

    def __init__(self, request: Json, hints: Hints) -> None:
        super().__init__(request, hints)
        self.turns = [Turn(entry, index) for index, entry in enumerate(request["messages"])]
        self.length = len(self.turns)
        self.marked = bool(self.turns) and is_marked_prefill(self.turns[-1], request)
        self.list_calls()

    def list_calls(self) -> None:
        self.calls = [call for turn in self.turns for call in turn.calls]

    def with_role(self, role: str) -> list[Turn]:
        return [turn for turn in self.turns if turn.role == role]

    def is_prefill(self, turn: Step) -> bool:
        """A marked prefill is never dropped, and nothing is put after it."""
        return self.marked and turn is self.turns[-1]

    def stretches(self) -> Iterator[tuple[int, list[Turn]]]:
        """The turns, cut before each signed reply, each piece with the length of the client's request at its end.

        The request that drew that reply ended there. What a rule did to its end must be done there again, or the
        signature no longer fits.
        """
        start = 0
        for place, turn in enumerate(self.turns):
            if turn.is_signed and turn.sources:
                yield turn.sources[0], self.turns[start:place]
                start = place
        yield self.length, self.turns[start:]

    def steps(self) -> list[Turn]:
        return self.turns

    def results(self) -> list[Turn]:
        return self.with_role("tool")

    def entry_tools(self) -> list[Any]:
        return tools_in(self.request["messages"])

    def check_part_as_read(self, steps: Sequence[Step]) -> None:
        super().check_part_as_read(steps)
        said = [turn for turn in self.turns if turn.role not in SYSTEM_ROLES]
        if self.is_resumed and not any(each.role == "tool" or _is_question(each) for each in said):
            raise ReachesAcross
        if self.hints.open_end:
            last, asker = said[-1], next((each for each in reversed(said) if each.role == "assistant"), None)
            if not (_is_question(last) or (last.owner and last.owner.turn is asker and last.owner.results == [last])):
                raise ReachesAcross

    def check_part_as_repaired(self) -> None:
        if self.is_resumed and not (self.turns and self.turns[0].role == "assistant" and 0 in self.turns[0].sources):
            raise ReachesAcross
        if self.hints.open_end and self.turns[-1].role == "assistant":
            raise ReachesAcross

    def tool_names(self) -> set[str]:
        functions = [each.get("function") for each in self.tools() if isinstance(each, dict)]
        return {each["name"] for each in functions if isinstance(each, dict) and isinstance(each.get("name"), str)}

    def declare_tool(self, name: str, description: str) -> None:
        self.set("tools", [tool(name, description)])

    def edit_tools(self, edit: Callable[[Json, str], Json]) -> None:
        if edited := self._edited_tools(self.request, None, edit):
            self.set("tools", edited)
        for turn in self.turns:
            if "tools" in turn.message and (edited := self._edited_tools(turn.message, turn, edit)):
                turn.set("tools", edited)

    def _edited_tools(self, holder: Json, where: Turn | None, edit: Callable[[Json, str], Json]) -> list[Any] | None:
        listed = holder.get("tools")
        tools, is_changed = list(listed) if isinstance(listed, list) else [], False
        for place, each in enumerate(tools):
            function = each.get("function") if isinstance(each, dict) else None
            if isinstance(function, dict) and (new := edit(function, "parameters")) is not function:
                tools[place] = {**each, "function": new}
                is_changed = True
                self.report(where)
        return tools if is_changed else None

    def as_sent(self) -> list[Turn]:
        return [Turn(entry, index) for index, entry in enumerate(self.request["messages"])]

    def pieces(self) -> list[Piece]:
        turns = self.turns
        return [
            *removable.media(turns, Namer(), is_end=True),
            *removable.signatures(turns, Namer()),
            *removable.reasoning(turns, Namer()),
            *first_of_each("unsupported-field", removable.extra_keys(turns)),
            *tokens_in(self.request["messages"]),
        ]

    def mend_all_text(self, mend: Callable[[Any], Any]) -> None:
        for position, turn in enumerate(self.turns):
            if (message := mend(turn.message)) is not turn.message:
                if message.get("content") is not turn.content:
                    message.pop("api_content", None)
                self.turns[position] = Turn(message, turn.index)
                self.report(self.turns[position])
        self.list_calls()
        rest = {**self.request, "messages": None}
        if (mended := mend(rest)) is not rest:
            self.request = {**mended, "messages": self.request["messages"]}
            self.report(None)

    def remove(self, steps: Iterable[Step]) -> None:
        gone = set(steps)
        kept: list[Turn] = []
        for turn in self.turns:
            if turn not in gone:
                kept.append(turn)
            elif kept:
                pass_marker_back(turn, kept[-1])
        self.turns = kept

    def remove_calls(self, calls: Iterable[Call]) -> None:
        gone = set(calls)
        for turn in {each.turn for each in self.calls if each in gone}:
            turn.set_calls([each for each in turn.calls if each not in gone])
        self.list_calls()

    def join_results(self, results: Sequence[Result]) -> None:
        for each in results:
            if not is_blank(each.content):
                each.set_content(each.sendable_content())
        merge(cast(list[Turn], results))

    def supply_results(self, calls: Iterable[Call], text: str) -> None:
        supplied: dict[Step, list[Turn]] = {}
        for each in calls:
            if not self.is_prefill(each.turn):
                each.link(answer := Turn(result(each.id or "", text)))
                supplied.setdefault(each.turn, []).append(answer)
                self.report(each)
        self.turns = [
            turn
            for head, results in blocks(self.turns)
            for turn in (head, *(_in_call_order(head, results, supplied[head]) if head in supplied else results))
        ]

    def add_nudges(self, nudge: Nudge) -> None:
        turns = []
        for end, stretch in self.stretches():
            turns += stretch
            if not (self.marked and end == self.length) and trailing_empties(self.request, end) >= nudge.after:
                turns.append(Turn(user(nudge.text)))
                self.repairs.append(Repair("trailing-assistant", None if end == self.length else end))
        self.turns = turns

    def finished(self) -> tuple[Json, tuple[tuple[int, ...], ...]]:
        messages = [turn.finished() for turn in self.turns]
        return {**self.request, "messages": messages}, tuple(turn.sources for turn in self.turns)


def tools_in(messages: list[Any]) -> list[Any]:
    """Kimi K3 also takes them in a message, so that adding one leaves the cached prefix alone."""
    lists = [each["tools"] for each in messages if isinstance(each, dict) and "tools" in each]
    return [tool for each in lists if each for tool in (each if isinstance(each, list) else [each])]


def _is_question(turn: Turn) -> bool:
    return turn.role == "user" and not is_blank(turn.content)


def blocks(turns: list[Turn]) -> Iterator[tuple[Turn, list[Turn]]]:
    """Each message with the results that stand straight behind it."""
    starts = [place for place, turn in enumerate(turns) if turn.role != "tool" or place == 0]
    for start, end in pairwise([*starts, len(turns)]):
        yield turns[start], turns[start + 1 : end]


def _in_call_order(head: Turn, recorded: list[Turn], supplied: list[Turn]) -> list[Turn]:
    """Many templates match results to calls by position. Recorded results keep their order regardless."""
    places = {answer: place for place, each in enumerate(head.calls) for answer in each.results}
    order = [places.get(answer, len(head.calls)) for answer in recorded]
    if all(first <= second for first, second in pairwise(order)):
        return sorted(recorded + supplied, key=lambda answer: places.get(answer, len(head.calls)))
    return recorded + supplied
