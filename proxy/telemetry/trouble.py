"""What went wrong with a request and what to do next, in our own words. An upstream's would quote the request."""

import re
from dataclasses import dataclass

from proxy.apis import APIS
from proxy.errors import ProxyError
from proxy.learning.reading import is_template_error
from proxy.learning.texts import words_of
from proxy.learning.unrelated import Unrelated
from proxy.replies.rules import REPLY_RULES
from proxy.replies.rules.streams import LOOK_AT_THE_SERVER

from .outcome import MANY_REPEATS, Outcome, Refusal


@dataclass(frozen=True, slots=True)
class Trouble:
    kind: str  # one word, for the log
    what: str
    advice: str


CUT = Trouble("cut", "The upstream cut its reply short.", LOOK_AT_THE_SERVER)
REUSED_IDS = (
    "Tool call ids are being reused or left out, which makes some agents lose calls or stop. "
    "Set CHATMEND_UNIQUE_CALL_IDS=true to give each call in a reply a fresh id."
)
LOST_TEXT = (
    "In the {api} API, the model's chat template leaves some messages out of the prompt, and no repair helps. "
    "Have the agent use another API, or give the server another template."
)
SKIPPED_TOOLS = {
    "namespace": "The server leaves out tools in a namespace without a word, and Codex keeps its MCP tools there. "
    "Add `--mend-replies` to give them to the model.",
    "custom": "The server leaves out tools of the type custom without a word, so the model cannot call them.",
}
_LOOP_ADVICE = "Send a new user message. If the server reuses tool call ids, set CHATMEND_UNIQUE_CALL_IDS=true."
_UNRELATED: dict[Unrelated, tuple[str, str]] = {
    "key": (
        "The upstream does not accept the API key, or who is asking with it.",
        "Check that the key is this upstream's and still valid, and that the account and its region are allowed.",
    ),
    "quota": ("A rate limit or a quota was reached.", "Wait, or check the account's balance and limits."),
    "model": ("The upstream does not offer this model.", "Check the model's name in the agent, and that it is loaded."),
    "parameter": (
        "The upstream refuses one of the request's options.",
        "The agent's error names it, but not what to use instead. Change it in the agent.",
    ),
    "overflow": (
        "The conversation is too long for the model.",
        "Compact it in the agent, or give the server a larger context.",
    ),
    "moderation": ("The provider's content filter refused the request.", "Reword or remove what set it off."),
    "generation": (
        "The model ran, and the provider refused its answer.",
        "Try again. If the agent's error names a limit on the output, raise that.",
    ),
    "busy": ("The upstream is busy, or a download of its own took too long.", "Try again in a moment."),
    "feature": (
        "The model or the server lacks something that the agent asks for, such as tools, so many of them, or thinking.",
        "The agent's error names it. Turn it down in the agent, switch it on in the server, or choose another model.",
    ),
}
_IN_THE_HISTORY = "a message in the history"
_SUSPECTS = (
    ("media", r"image|audio|video|\bpdf|multimodal|mmproj|vision", "an image or another attachment"),
    ("tools", r"\btools\b|schema|grammar", "the definition of a tool"),
    ("history", r"message|\binput\b|content|\brole|tool.?(call|use|result)|\bturn", _IN_THE_HISTORY),
)
_CHECK_THE_SERVER = "Check that the server is running, and that --upstream is its address."
_OWN_ADVICE = {
    "upstream_unreachable": f"{_CHECK_THE_SERVER} Check http or https too.",
    "upstream_timeout": f"{_CHECK_THE_SERVER} If it is only slow, raise the setting that is named.",
    "upstream_failed": "Look in the server's log, and check whether its URL should start with http or https.",
    "bad_token": "Give the client token to the agent.",
    "internal_error": "This is a bug in chatmend. Please report it, with the log.",
}


def timed_out(seconds: float) -> Trouble:
    what = f"chatmend cut the reply, because the upstream was silent for {seconds:g} s."
    return Trouble("cut", what, "Look in the server's log. If it is only slow, raise `read_timeout`.")


def bad_reply(rule: str, would_be_mended: bool, asked_again: int) -> Trouble:
    what = f"{REPLY_RULES[rule].defect} The agent may have stopped, or gone wrong, without a word."
    if asked_again:
        what += f" chatmend has already asked again {'once' if asked_again == 1 else 'twice'}."
    advice = "Add `--mend-replies`, which mends this." if would_be_mended else REPLY_RULES[rule].advice
    return Trouble(rule, what, advice)


class Adviser:
    """The way to find out more depends on what is switched on already."""

    def __init__(self, previews: bool, capture: bool) -> None:
        words = (
            "The log has the upstream's own words."
            if previews
            else "To log the upstream's own words, set CHATMEND_LOG_PREVIEWS=true (log_previews)."
        )
        saving = "The request was saved." if capture else "To save the request, add `--capture DIR`."
        self._read_it = words
        self._look_closer = f"{words} {saving} `chatmend check FILE` lists the defects that were found in it."

    def trouble_with(self, outcome: Outcome) -> Trouble | None:
        findings, refusal, status = outcome.findings, outcome.refusal, outcome.status
        if outcome.error:
            return _own(outcome.error)
        if findings is None:  # agents look for paths that the server may well lack
            return Trouble("key", *_UNRELATED["key"]) if status == 401 else None
        if findings.unparsed and not (refusal and refusal.kind):
            what = f"The request went up unrepaired: {findings.unparsed}."
            return Trouble("unparsed", what, "The log has the details, under this request id.")
        if refusal and refusal.result not in ("cured", "passed") and status in (None, refusal.status):
            return self._refused(refusal, outcome.observing)
        if status and status >= 300 and not outcome.only_counts:
            return _failed(status, outcome.api)
        if findings.loop_action:
            what = f"The history ends in {findings.trailing_empties} empty turns, so the agent may be in a loop."
            return Trouble("loop", what, _LOOP_ADVICE)
        if findings.is_repeating:
            what = f"The history ends in the same call with the same result, at least {MANY_REPEATS} times over."
            return Trouble("repeating", what, "Unless the agent is waiting for something, stop it and redirect it.")
        return None

    def late_error(self) -> Trouble:
        advice = f"Try again: if chatmend knows the error, the next request is repaired for it. {self._read_it}"
        return Trouble("late_error", "The upstream answered 200, and then sent an error in place of a reply.", advice)

    def _refused(self, refusal: Refusal, observing: bool) -> Trouble:
        if refusal.kind:
            what, advice = _UNRELATED[refusal.kind]
            return Trouble(refusal.kind, what, refusal.advice or advice)
        if refusal.advice:
            return Trouble("history", "The upstream refuses the request, and no repair can help.", refusal.advice)
        if refusal.status == 413:
            advice = "Compact the conversation, or raise the limit of the server or of what is in front of it."
            return Trouble("size", "The request is too large for the upstream.", advice)
        kind, suspect = _suspect(refusal)
        cause = f"The likely cause is {suspect}." if suspect else "chatmend does not recognise its error."
        if observing:
            advice = "chatmend is only observing. Start it without `--mode observe` to let it repair."
            return Trouble(kind, f"The upstream refused the request. {cause}", advice)
        advice = f"Tell the agent to go on: chatmend tries more once it has asked again. {self._look_closer}"
        what = f"The upstream refused the request, and no repair cured that. {cause}"
        return Trouble(kind, what, advice if refusal.may_try_more else self._look_closer)


def _suspect(refusal: Refusal) -> tuple[str, str | None]:
    words = words_of(refusal.body)[:1000]
    kind, suspect = next(
        ((kind, each) for kind, pattern, each in _SUSPECTS if re.search(pattern, words, re.IGNORECASE)),
        ("history", _IN_THE_HISTORY) if refusal.rules else ("unknown", None),
    )
    if is_template_error(words):
        kind, suspect = "template", "the model's chat template, which does not take this request"
    return kind, f"{suspect} (see `chatmend rules {refusal.rules[0]}`)" if refusal.rules else suspect


def _failed(status: int, api: str | None) -> Trouble:
    if status in (404, 405, 501):
        ending = "has no /v1" if api and APIS[api].sdk.adds_version else "ends in one /v1"
        advice = (
            f"Check that the agent's base URL {ending}, the path in --upstream, and that the server has the {api} API."
        )
        return Trouble("path", "The upstream does not serve this path.", advice)
    if status in (402, 429):
        return Trouble("quota", *_UNRELATED["quota"])
    if status < 400:
        advice = "Give --upstream the address that it points to. Often that is the same one with https."
        return Trouble("redirect", "The upstream answered with a redirect.", advice)
    advice = "The agent shows the upstream's error text. Try again, or look in the server's log."
    return Trouble("failure", "The upstream failed to carry out the request.", advice)


def _own(error: ProxyError) -> Trouble:
    if error.code == "runaway_loop":
        return Trouble("loop", "chatmend refused the request, because the agent is in a loop.", _LOOP_ADVICE)
    what = f"{error.message[:1].upper()}{error.message[1:]}."
    advice = "This is chatmend's own error. docs/relay.md explains its limits, and how to raise them."
    return Trouble(error.code, what, _OWN_ADVICE.get(error.code, advice))
