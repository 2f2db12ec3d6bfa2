"""The last way to a template that reads none of the messages that llama-server makes of `input`."""

from proxy.codec import to_text
from proxy.history.builders import assistant, user
from proxy.history.content import is_blank, join, joined_text
from proxy.rules.rule import Options, Probe, rule

from .items import InputItem
from .request import ResponsesHistory


@rule(
    "The model's template reads `input` only if it is a string.",
    "conversation(s) were written out as one text",
    {"input": [user(), assistant("It says hello."), user("Thanks")]},
    stage="finish", everywhere=False, lossy=True, scope="model",
    probes=[Probe([user("probe-one")], marks=("probe-one",))],
)  # fmt: skip
def unread_input(history: ResponsesHistory, _: Options) -> None:
    """`input` becomes one string, in which a label says who spoke. The model gets that as one user message. A request
    with anything but text, reasoning and function calls stays as it is, for the server to judge."""
    passages = [_written_out(item, is_first=not place) for place, item in enumerate(history.items)]
    if history.open_start or None in passages or not (text := join(passages)):
        return
    if text != history.request.get("input"):
        history.report(None)
        history.set_text(text)


def _written_out(item: InputItem, is_first: bool) -> str | None:
    """None for what text cannot hold."""
    if item.call and item.type == "function_call":
        return f"[You called {item.call.name}, with the id {item.call.id}]\n{item.call.arguments_text}"
    if item.kind == "reasoning":
        return item.thought and f"[You thought]\n{item.thought}"
    content = "" if is_blank(item.content) and (item.kind == "speech" or item.holds_text) else item.content
    if (text := content if isinstance(content, str) else joined_text(content)) is None:
        return None
    if item.kind == "result":  # in quotes, so that a tool's output cannot pass for the user's words
        return f"[The result of {item.call_id}]\n{to_text(text)}" if item.holds_text else None
    if is_first and item.role == "user":
        return text
    label = {"user": "The user wrote", "assistant": "You wrote"}.get(item.role or "", "System message")
    return f"[{label}]\n{text}"
