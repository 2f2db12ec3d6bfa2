"""Reading the numbers in an error that calls a conversation too long. Servers word them in many ways."""

import re
from dataclasses import dataclass

from proxy.rules.parameters import ANSWER_LIMITS

from .texts import Sent

_NUMBER = r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{3,9})(?![\w-]|\.\d)"
# The first of these that matches finds the limit.
_LIMITS = (
    re.compile(rf"\d\W{{0,2}}(?:tokens )?>=? ?(?:n_ctx \()?{_NUMBER}"),
    re.compile(rf"(?:context|limit|max(?!\w*tokens)|<=|allowed)[^\d\n.]{{0,40}}?{_NUMBER}", re.IGNORECASE),
    re.compile(rf"{_NUMBER} (?:tokens? )?max", re.IGNORECASE),
)
_IS_INEXACT = re.compile(r"at least|characters", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Excess:
    """All are in tokens, and each is None if the error does not say."""

    limit: int | None = None
    prompt: int | None = None
    answer: int | None = None  # the room that the request asks for, if the server counts that against the limit

    @property
    def total(self) -> int | None:
        """Return the number that is over the limit."""
        if not (self.limit and self.prompt):
            return None
        return self.prompt if self.prompt > self.limit else self.prompt + (self.answer or 0)


def excess_in(words: str, sent: Sent) -> Excess:
    words = words[:1000]
    if not (stated := next(filter(None, (each.search(words) for each in _LIMITS)), None)):
        return Excess()
    limit, numbers = _whole(stated[1]), set(map(_whole, re.findall(_NUMBER, words)))
    asked = next((each for key in ANSWER_LIMITS if type(each := sent.request.get(key)) is int and each > 0), None)
    answer = asked if asked in numbers or "requested" in words.lower() else None
    if _IS_INEXACT.search(words):  # vLLM stops counting once it is over the limit.
        return Excess(limit, None, answer)
    others, room = numbers - {limit, answer}, answer or 0
    prompt = max((each for each in others if each + room > limit), default=None)
    is_sum = prompt and (prompt - room in others or (prompt > limit and "requested" in words.lower()))
    return Excess(limit, prompt - room if prompt and is_sum and prompt > room else prompt, answer)


def _whole(text: str) -> int:
    return int(text.replace(",", ""))
