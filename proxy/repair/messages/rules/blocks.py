"""Blocks that the provider does not take where they are, or with this request's options."""

from typing import Any

from ...before import ReachesAcross
from ...builders import assistant, tool_result, tool_use, user
from ...content import dig, is_text, join, text_part, type_of, with_parts_edited, without_keys
from ...items.rules.placement import move_out_of_results
from ...markers import marked, marker_of
from ...rule import Setting, Settings, rule
from ..history import MessagesHistory

_IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
_FAILED = {**tool_result(content=[text_part("The page did not load."), _IMAGE]), "is_error": True}
_DOCUMENT = {
    "type": "document",
    "title": "Notes",
    "source": {"type": "text", "media_type": "text/plain", "data": "Milk"},
}
_TOOL_TURN = [user(), assistant([tool_use()]), user([tool_result()])]


@rule(
    "A result that is marked as an error holds an image or a document.",
    "error result(s) were split, to send the attachment as the user's",
    {"messages": [*_TOOL_TURN[:2], user([_FAILED])]},
    settings={
        "label": Setting("[From the failed tool calls above]", "Opens the user message that holds what was moved."),
        "text": Setting("(details follow)", "Stands for a result that held nothing else."),
    },
)
def media_in_error(history: MessagesHistory, settings: Settings) -> None:
    """Claude takes only text there, so the rest moves to a labelled user message behind the results."""
    if any(item.kind == "result" and item.needs_text for item in history.items):
        movable = ("image", "document", "search_result")
        move_out_of_results(history, lambda answer, block: answer.needs_text and type_of(block) in movable, settings)


@rule(
    "A document or a search result holds only text, in a block that the server refuses or leaves out.",
    "document(s) were sent as plain text",
    {"messages": [user([_DOCUMENT, text_part("Summarise")])]},
    everywhere=False,
)
def text_document(history: MessagesHistory, _: Settings) -> None:
    """It becomes a text block, with its title, source and context."""
    for item in history.of_kind("speech", "result"):
        if (content := with_parts_edited(item.content, _as_text)) is not item.content:
            item.set_content(content)
            history.report(item)


def _as_text(block: Any) -> Any:
    if type_of(block) not in ("document", "search_result"):
        return block
    source = block.get("source")
    body = source.get("data") if type_of(source) == "text" else dig(source, "content") or block.get("content")
    parts = body if isinstance(body, list) else [body]
    if not all(map(is_text, parts)):
        return block
    about = [block[key] for key in ("title", "source", "context") if isinstance(block.get(key), str)]
    text = join([*about, *(part if isinstance(part, str) else part["text"] for part in parts)])
    return marked(text_part(text or ""), marker_of(block))


@rule(
    "Thinking is switched on, and the tool turn that the request continues does not begin with any.",
    "request(s) were sent with thinking off",
    {"messages": _TOOL_TURN, "thinking": {"type": "enabled", "budget_tokens": 1024}},
    everywhere=False,
    lossy=True,
)
def thinking_mid_turn(history: MessagesHistory, _: Settings) -> None:
    """`thinking` is removed from this request, with the context edits that need it. The next turn thinks again.
    Removing a refused signature is a common cause."""
    if dig(history.request, "thinking", "type") != "enabled" or history.hints.open_end:
        return
    first = None
    for turn in reversed(history.turns()):
        if not turn.said or (turn.rest and not turn.results and any(item.role == "user" for item in turn.rest)):
            break
        first = turn.said[0]
    else:
        if history.is_resumed:
            raise ReachesAcross
    if first is None or first.kind == "reasoning":
        return
    history.request = without_keys(history.request, ("thinking",))
    history.report(None)
    if isinstance(edits := dig(history.request, "context_management", "edits"), list):
        kept = [edit for edit in edits if not type_of(edit).startswith("clear_thinking")]
        history.set("context_management", {**history.request["context_management"], "edits": kept})
