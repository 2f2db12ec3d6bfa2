"""Making a conversation fit that is too long for the model. proxy/learning/overflow.py chooses how much goes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from proxy.history.builders import assistant, call, calling, result, user
from proxy.history.content import is_image, is_text, listed, marked, marker_of, plain_text, shortened, text_part
from proxy.history.history import History
from proxy.history.item import Item
from proxy.history.media import url_of
from proxy.history.pieces import Namer

from .parameters import ANSWER_LIMITS, with_room_to_answer
from .rule import Options, option, rule

_OLD_OUTPUT = "An old output. " * 6


@dataclass(frozen=True, slots=True)
class Output:
    """A tool's result, or the images of one user message. These are all that may be left out."""

    name: str  # It holds from request to request, and the store keeps it.
    item: Item
    parts: list[Any]  # the text and the images that would go

    @property
    def length(self) -> int:
        """Return its characters, with those of its images' data."""
        return sum(len(url_of(each) if is_image(each) else each["text"]) for each in self.parts)


def outputs_in(history: History) -> Iterator[Output]:
    namer = history.state("outputs", Namer)
    for item in history.as_read:
        if item.kind == "result" and item.holds_text and isinstance(content := item.content, str | list):
            whole = [text_part(content)] if isinstance(content, str) else content
            parts = [each for each in whole if is_image(each) or (isinstance(each, dict) and is_text(each))]
        else:
            parts = list(filter(is_image, listed(item.content))) if item.role == "user" else []
        if parts:
            yield Output(namer.name(_lasting(item.call_id if item.kind == "result" else None, parts)), item, parts)


def _lasting(call_id: Any, parts: list[Any]) -> dict[str, Any]:
    """Return the same value for a string and its one text part, wherever the agent has moved its cache markers."""
    return {"id": call_id, "text": plain_text(parts), "images": [url_of(each) for each in parts if is_image(each)]}


class ContextOverflowOptions(Options):
    only: Sequence[str] = option((), "The names of the results and images to leave out, as chatmend chooses them.")
    shorten: Mapping[str, Any] = option(
        {}, "By name, the most characters of a result that loses its middle.", holds=(int,)
    )
    note: str = option("[Left out to fit the context]", "Stands for a result or an image.")
    middle_note: str = option("[... {count} characters left out to fit the context ...]", "Stands for a middle.")


@rule(
    "The conversation is too long for the model, and the agent has sent it again without making it shorter.",
    "tool output(s) or image(s) were {left out|shortened} to fit the context",
    [user(), calling(), result(content=_OLD_OUTPUT), calling(call("c2")), result("c2"), assistant("Done."), user("More")],
    example_settings={"only": [Namer().name(_lasting("c1", [text_part(_OLD_OUTPUT)]))]},
    stage="in place", everywhere=False, damage=True, lossy=True, local=True,
)  # fmt: skip
def context_overflow(history: History, options: ContextOverflowOptions) -> None:
    """The oldest results give way to a note, and then the user's old images do. Every call, the latest results, and all
    that the system, the user and the assistant wrote stay. A latest result that is too large by itself loses its
    middle. [overflow.md](overflow.md) says when this happens."""
    history.removable(history.rule)  # Other rules name their pieces by what the client sent, so those are found first.
    gone = set(options.only)
    for output in outputs_in(history):
        if output.name in gone:
            output.item.set_content(_with_note(output, options.note))
            history.report(output.item, left_out=output.length)
        elif (limit := options.shorten.get(output.name)) and len(text := plain_text(output.parts)) > limit:
            texts = Output(output.name, output.item, [each for each in output.parts if not is_image(each)])
            output.item.set_content(_with_note(texts, shortened(text, limit, options.middle_note)))
            history.report(output.item, way="shortened", left_out=len(text) - limit)


def _with_note(output: Output, note: str) -> Any:
    """Return the item's content with one text in place of the output's parts. It keeps their last cache marker."""
    if isinstance(content := output.item.content, str):
        return note
    going, marker = set(map(id, output.parts)), next(filter(None, map(marker_of, output.parts[::-1])), None)
    first = output.parts[0]
    return [
        marked(text_part(note), marker) if each is first else each
        for each in content
        if each is first or id(each) not in going
    ]


class AnswerLimitOptions(Options):
    max_tokens: int = option(4096, "The most tokens that the request may ask for.", minimum=1)


@rule(
    "The prompt fits the model's context, but not together with the room that the request asks for the answer.",
    "limit(s) on the answer's length were lowered to fit the context",
    {"messages": [user()], "max_tokens": 32000},
    stage="in place", everywhere=False, lossy=True, scope="request", local=True,
)  # fmt: skip
def answer_limit(history: History, options: AnswerLimitOptions) -> None:
    """`max_tokens`, `max_completion_tokens` or `max_output_tokens` is lowered to the room that is left. A budget for
    thinking that would no longer fit inside it becomes half of it."""
    for key in ANSWER_LIMITS:
        if type(given := history.request.get(key)) is int and given > options.max_tokens:
            history.request = with_room_to_answer({**history.request, key: options.max_tokens})
            history.report(None)
