"""Call ids that are missing, reused or in the wrong format."""

from collections.abc import Iterator

from ..builders import call, calling, result, user
from ..codec import to_text
from ..handles import Call, Step, read_id
from ..history import History
from ..ids import FORMATS, Ids
from ..rule import Setting, Settings, rule


@rule(
    "A call or its result has no id, or their ids differ slightly.",
    "missing or altered call id(s) were filled in",
    [user(), calling(), {"role": "tool", "content": "hello"}],
)
def missing_call_id(history: History, _: Settings) -> None:
    """It takes its partner's id. If neither has one, both get one derived from the call. A result whose
    id is clearly the call's, but cut, joined to another or spelt differently, takes the call's."""
    ids = history.carried("derived ids", Ids)
    first, ids.count = ids.count, ids.count + len(history.calls)
    for number, each in enumerate(history.calls, first):
        if each.id is None or each.written_id != each.id:
            theirs = (read_id(answer.call_id) for answer in each.results)
            each.set_id(each.id or next(filter(None, theirs), None) or ids.derive(f"{number} {each.name}"))
            history.report(each)
        for answer in each.results:
            if answer.call_id != each.id:
                answer.set_call_id(each.id)
                history.report(answer)


@rule(
    "Two calls have the same id.",
    "reused call id(s) were made unique",
    [user(), calling(), result(), calling(call(arguments='{"path":"b.txt"}')), result(content="world")],
)
def duplicate_call_id(history: History, _: Settings) -> None:
    """The later call is renamed together with its result, so no result is lost. Kimi's form and a
    signature inside the id are kept. A call repeated exactly within one turn, with one result, is kept once."""
    ids, own = history.carried("call ids", Ids), {each.id for each in history.calls}
    if len(own) == len(history.calls) and ids.taken.isdisjoint(own):
        ids.taken.update(filter(None, own))
        ids.count += len(own)
        return
    repeats = [each for turn in history.steps() if len(turn.calls) > 1 for each in _exact_repeats(turn)]
    for each in repeats:
        history.report(each)
    history.remove_calls(repeats)
    first, ids.count = ids.count, ids.count + len(history.calls)
    for number, each in enumerate(history.calls, first):
        if each.id in ids.taken:
            history.report(each)
            each.set_id(ids.successor(each.id, each.name, seed=f"{number} {each.id}"))
        elif each.id:
            ids.taken.add(each.id)


def _exact_repeats(turn: Step) -> Iterator[Call]:
    seen: set[str] = set()
    for each in turn.calls:
        spelling = to_text({key: each.raw[key] for key in sorted(each.raw) if key != "index"})
        if spelling in seen and not each.results:
            yield each
        seen.add(spelling)


@rule(
    "A call's id is not in the format that the provider demands.",
    "call id(s) were rewritten in the provider's format",
    [user(), calling(call("functions.read:0")), result("functions.read:0")],
    settings={
        "format": Setting(
            "word",
            "`word`: letters, digits, `_` and `-`. `nine`: 9 letters and digits. `kimi`: `functions.NAME:N`. "
            "`max-length`: any characters.",
            choices=tuple(FORMATS),
        ),
        "max_length": Setting(1000, "The longest id allowed, in `word` and `max-length`.", minimum=9),
    },
    everywhere=False,
)
def call_id_format(history: History, settings: Settings) -> None:
    """Only ids that do not fit are rewritten, on call and result alike. The new id is derived from the old
    one, so it is the same in every request, and it collides with no other."""
    kimi = settings["format"] == "kimi"
    fits = FORMATS[settings["format"]].fullmatch
    ids, given = history.carried("formatted ids", Ids), history.carried("ids given", dict[str, str])
    for each in history.calls:
        if each.id is None:
            continue
        if each.id not in given:
            if fits(each.id) and (kimi or len(each.id) <= settings["max_length"]) and each.id not in ids.taken:
                ids.taken.add(each.id)
                given[each.id] = each.id
            else:
                given[each.id] = ids.numbered(each.name) if kimi else ids.derive(each.id)
        if given[each.id] != each.id:
            history.report(each)
            each.set_id(given[each.id])
