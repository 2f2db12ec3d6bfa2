"""How each conversation is doing, for the status page and the last words of `chatmend run`."""

import itertools
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from proxy.learning.notes import Scope
from proxy.lru import Lru
from proxy.replies.rules import WATCHED
from proxy.rules.rule import Overrides

from .outcome import Outcome, OutcomeKind
from .picture import Picture
from .trouble import Trouble

MAX_CARDS = 20  # in each state, so that harmless ones never push trouble out
_MAX_LEFT_OUT = 10_000
QUIET_SECONDS = 600  # Trouble that no request has followed for so long may be over, under another name.
State = Literal["trouble", "damaged", "quiet", "adapted"]
Result = OutcomeKind | Literal["abandoned", "bad_reply"]  # here "error" also stands for the upstream's
_RESULT_WORDS: dict[Result, str] = {
    "error": "failed",
    "bad_reply": "with a damaged reply",
    "repaired": "repaired",
    "observed": "with defects, sent unchanged",
    "clean": "healthy",
    "unparsed": "not understood",
    "abandoned": "given up by the agent",
    "passthrough": "on other paths",
}
_numbers = itertools.count()


@dataclass(slots=True, eq=False)
class Account:
    """What is kept of one request. It holds no message text, and is added to while the reply streams."""

    upstream: str
    request_id: str
    api: str | None
    status: int | None
    result: Result
    in_force: Overrides  # the cures that it was sent with, or has taught
    cures: tuple[str, ...] | None  # set if it got past a refusal: the rules that this took
    is_guess: bool
    conversation: str = ""
    model: str = ""
    scope: Scope | None = None
    has_tools: bool = False
    turns: int = 0  # the model's
    agent: int = 0
    other_ids: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] | None = None  # of its repairs
    is_open: bool = False  # The model's answer is still to come.
    is_given_up: bool = False  # The client left before that.
    picture: Picture | None = None
    trouble: Trouble | None = None
    before_failing: tuple[Result, Trouble | None] | None = None
    times: int = 1  # that this kind of trouble has come in a row
    mended: tuple[str, ...] = ()  # in its reply
    time: float = field(default_factory=time.time)
    number: int = field(default_factory=_numbers.__next__)

    @classmethod
    def of(cls, outcome: Outcome) -> "Account":
        is_cured = outcome.refusal and outcome.refusal.result == "cured" and (outcome.status or 0) // 100 == 2
        cures = tuple(outcome.cures) if is_cured else None
        about = outcome.upstream, outcome.request_id, outcome.api, outcome.status, _result(outcome)
        account = cls(*about, outcome.in_force, cures, outcome.cured_by_guess)
        account.agent, account.other_ids = outcome.agent, outcome.other_ids
        if found := outcome.findings:
            account.counts, account.is_open = (
                found.counts(),
                outcome.status == 200 and not (found.unparsed or outcome.only_counts),
            )
            account.conversation, account.model, account.scope = found.conversation, found.model, found.scope
            account.has_tools, account.turns = found.has_tools, found.roles.count("a")
        return account

    @property
    def about(self) -> dict[str, object]:
        """Return the fields that name it in the log."""
        own = {key: getattr(self, key) for key in ("request_id", "upstream", "api", "conversation", "model")}
        return {**own, **self.other_ids}

    @property
    def has_damage(self) -> bool:
        return bool(self.picture and self.picture.has_damage) or not WATCHED.isdisjoint(self.mended)

    @property
    def is_notable(self) -> bool:
        return bool(self.picture or self.trouble or self.mended) or self.cures is not None

    def is_beside(self, main: "Account") -> bool:
        """Agents also ask for titles and the like in a conversation's name, without tools or of another model."""
        if self.has_tools:
            return False
        if main.has_tools:
            return self.turns < max(main.turns, 1)
        return self.model != main.model and self.turns == 0 < main.turns


class CardKey(NamedTuple):
    """Requests whose conversation was not read share one."""

    upstream: str
    api: str | None = None
    conversation: str = ""
    is_side: bool = False


@dataclass(slots=True)
class Card:
    key: CardKey
    latest: Account
    previous: Account | None = None
    troubled: Account | None = None  # the last that was, which may be the latest
    damaged: Account | None = None  # likewise
    number: int = field(default_factory=_numbers.__next__)
    state: State | None = None
    since: int = 0  # when it came into its state. Cards are shown in this order, so a busy one stays put.


class Conversations:
    def __init__(self) -> None:
        self.results: Counter[Result] = Counter()
        self._cards: dict[CardKey, Card] = {}
        self._left_out: Lru[CardKey, State] = Lru(_MAX_LEFT_OUT)

    def add(self, account: Account) -> None:
        self.results[account.result] += 1
        if account.trouble or (account.api and account.result != "passthrough"):
            self.update(account)

    def fail(self, account: Account, trouble: Trouble, result: Result = "error") -> None:
        """For a request that was added, and whose reply then went wrong."""
        self.results[account.result] -= 1
        self.results[result] += 1
        account.before_failing, account.time = (account.result, account.trouble), time.time()
        account.result, account.trouble = result, trouble
        self.update(account)

    def note_mended(self, account: Account) -> None:
        if account.result == "clean":
            self.results.update({"clean": -1, "repaired": 1})
            account.result = "repaired"
        self.update(account)

    def dismiss(self, card: Card) -> None:
        del self._cards[card.key]

    def recover(self, account: Account) -> None:
        """Take the last `fail` back, because the reply has gone on."""
        assert account.before_failing
        self.results[account.result] -= 1
        account.result, account.trouble = account.before_failing
        self.results[account.result] += 1
        for card in self._cards.values():
            if card.troubled is account and not account.trouble:
                card.troubled = None
        self.update(account)

    def update(self, account: Account) -> None:
        if not (account.is_notable or self._cards):
            return
        key = CardKey(account.upstream, account.api if account.conversation else None, account.conversation)
        main = self._cards.get(key)
        if main and account.conversation and account.is_beside(main.latest):
            key = key._replace(is_side=True)
        if account.is_notable and key not in self._cards:
            self._cards[key] = Card(key, account)
            self._left_out.remove(key)
        if card := self._cards.get(key):
            self._put_on(card, account)
        # A request whose conversation was not read is followed by the same agent's next one that works.
        unread = self._cards.get(CardKey(account.upstream))
        has_worked = account.status and not (account.trouble or account.is_open or account.is_given_up)
        if unread and has_worked and unread.latest.trouble and unread.latest.agent == account.agent:
            self._put_on(unread, account)

    def totals(self) -> str:
        """Blank before the first request."""
        total = self.results.total()
        parts = [f"{self.results[result]:,} {words}" for result, words in _RESULT_WORDS.items() if self.results[result]]
        return f"{total:,} request{'s' * (total != 1)}: {' · '.join(parts)}" if total else ""

    def cards(self) -> list[Card]:
        for card in list(self._cards.values()):
            if card.state == "trouble" and not card.latest.is_open and time.time() - card.latest.time > QUIET_SECONDS:
                self._move(card, "quiet")
        return sorted(self._cards.values(), key=lambda card: (get_args(State).index(card.state), -card.since))

    def left_out(self) -> Counter[State]:
        """The cards that newer ones have pushed out, by the state that they were in."""
        return Counter(state for _, state in self._left_out.items())

    def _put_on(self, card: Card, account: Account) -> None:
        if account.number > card.latest.number:  # a long stream can end after a later request has begun
            card.previous, card.latest = card.latest, account
        if account.trouble:
            before = card.previous if account is card.latest else None
            if before and before.trouble and before.trouble.kind == account.trouble.kind:
                account.times = before.times + 1
            card.troubled = card.latest if card.latest.trouble else account
        if account.has_damage and card.key.conversation:
            card.damaged = account
        is_unproven = (
            card.troubled and card.state in ("trouble", "quiet") and (card.latest.is_open or card.latest.is_given_up)
        )
        if card.latest.trouble or is_unproven:
            self._move(card, "trouble")
        else:
            self._move(card, "damaged" if card.troubled or card.damaged else "adapted")

    def _move(self, card: Card, state: State) -> None:
        if state != card.state:
            card.state, card.since = state, next(_numbers)
            alike = [each for each in self._cards.values() if each.state == state]
            if len(alike) > MAX_CARDS:
                oldest = min(alike, key=lambda each: each.latest.number)
                del self._cards[oldest.key]
                self._left_out.put(oldest.key, state)


def _result(outcome: Outcome) -> Result:
    if outcome.kind in ("error", "passthrough"):
        return outcome.kind
    if outcome.only_counts:
        return "passthrough"
    return "abandoned" if outcome.status is None else "error" if outcome.status >= 300 else outcome.kind
