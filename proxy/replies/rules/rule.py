"""What a rule for replies is: one function of the finished answer, for all APIs, streamed or not."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from proxy.replies.answer import Answer, Asked

Defects = dict[str, bool | None]  # by rule: True if it was mended, False if it could have been, and None if it cannot
_Body = Callable[[Answer, Asked], bool | None]  # True if it mended, None if it found what it cannot mend
_GO_ON = "Tell the agent to go on. If this is frequent, check the server's chat template."


@dataclass(frozen=True)
class ReplyRule:
    name: str
    defect: str
    remedy: str
    apply: _Body
    advice: str  # for when it is not mended
    stalls: bool  # It can stop or mislead an agent, so it is reported by default.
    asks_again: bool  # It mends by sending the request again.


def rule(
    defect: str, advice: str = _GO_ON, stalls: bool = True, asks_again: bool = False
) -> Callable[[_Body], ReplyRule]:
    """Return a decorator that makes a rule. The function's docstring is its remedy."""

    def define(apply: _Body) -> ReplyRule:
        name, remedy = apply.__name__.replace("_", "-"), " ".join((inspect.getdoc(apply) or "").split())
        return ReplyRule(name, defect, remedy, apply, advice, stalls, asks_again)

    return define
