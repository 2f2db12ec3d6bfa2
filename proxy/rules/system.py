"""System messages: their role, and where they stand."""

from itertools import takewhile

from proxy.history.builders import assistant, system, user
from proxy.history.content import SYSTEM_ROLES, is_blank, without_keys
from proxy.history.history import History
from proxy.history.item import in_messages

from .roles import TOOL_TURN, have_one_name, merge_neighbours, system_block
from .rule import Cure, Guess, Options, Probe, option, rule


@rule(
    "A message has the role `developer`, which the provider does not know.",
    "developer message(s) were given the role system",
    [{"role": "developer", "content": "Be brief."}, user()],
    stage="in place", everywhere=False, scope="model", local=True,
    guesses=[Guess()],
    probes=[Probe([{"role": "developer", "content": "Be brief."}, user()])],
    cures=[
        Cure("DeepSeek", "«unknown variant `developer`», expected one of `system`, `user`, `assistant`, `tool`"),
        Cure("DashScope", "«developer is not one of» ['system', 'assistant', 'user', 'tool', 'function']"),
        Cure("OpenAI", "'messages[N].«role' does not support 'developer'» with this model."),
        Cure("vLLM", "«Unexpected message role»."),
    ],
)  # fmt: skip
def developer_role(history: History, _: Options) -> None:
    """The role becomes `system`."""
    for item in history.items:
        if item.role == "developer":
            item.set_role("system")
            history.report(item)


class LateSystemOptions(Options):
    label: str = option("[System message]", "Opens the user turn that a later system message becomes.")
    leading_too: bool = option(False, "In Responses and Messages, make user text of leading system messages too.")
    no_system: bool = option(False, "Do that in chat too, for a model that has no such role.")
    not_with_tools: bool = option(
        False,
        "If tools are declared, put the system prompt into the first user message, `instructions` and `system` too.",
    )


def _moves_the_prompt(history: History, options: LateSystemOptions) -> bool:
    return options.not_with_tools and bool(history.request.get("tools")) and not history.open_start


def _may_lead(history: History, options: LateSystemOptions) -> bool:
    is_out = history.open_start or options.no_system or _moves_the_prompt(history, options)
    return not is_out and history.may_open_with_system(is_refused=options.leading_too)


def relied_on(history: History, options: LateSystemOptions) -> object:
    if _moves_the_prompt(history, options):
        return history.split_prompt(history.given_prompt)[:1]
    return _may_lead(history, options)


@rule(
    "A system message is not the first message.",
    "later system message(s) were {merged|sent as user text}",
    [system(), user(), assistant("Done."), system("Now answer in French.")],
    stage="structure", everywhere=False, scope="model", local=relied_on,
    guesses=[Guess(), Guess({"leading_too": True}, risky=True)],
    probes=[
        Probe([system("probe-one"), user()], {"no_system": True}, ("probe-one",)),
        # Mistral Nemo shows it only as part of a user message that ends the request.
        Probe([system("probe-one"), user(), *TOOL_TURN], {"not_with_tools": True}, ("probe-one",)),
        Probe([system("probe-one"), system("probe-two"), user()], marks=("probe-one", "probe-two")),
        Probe([system("probe-one"), user(), assistant("Done."), system("probe-two"), user()], marks=("probe-one", "probe-two")),
    ],
    cures=[
        Cure("Qwen templates", "«System message must be at the beginning»."),
        Cure("llama-server", "Only user, assistant and tool «roles are supported, got system»."),
        Cure("MiniMax", "invalid params, chat content has «invalid message role: system» (2013)"),
        Cure("Mistral", "«Unexpected role 'system' after» role 'assistant'"),
        Cure("OpenAI", "'messages[N].«role' does not support 'system'» with this model.", {"no_system": True}),
    ],
)  # fmt: skip
def late_system(history: History, options: LateSystemOptions) -> None:
    """Leading system messages are merged. A later one, or one with another `name`, becomes a labelled user turn in
    place, which keeps the provider's cached prefix. Beside `instructions` or `system`, even a first system message is a
    late one. None is ever moved into those keys, which would break the cached prefix and signed reasoning."""
    if not _moves_the_prompt(history, options):
        _relabel(history, options)
        return
    opening = system_block(history) if history.at_start else []
    question = history.items[len(opening) : len(opening) + 1]
    words, rest = history.split_prompt(history.prompt)
    if (key := history.prompt_key) and not is_blank(words):
        history.request = {**history.request, key: rest} if rest else without_keys(history.request, (key,))
        history.report(None, way="taken out of its own key")
        if history.at_start:
            moved = history.make_user_text([history.speech("system", words)], options.label)
            history.items, opening = [*moved, *history.items], [*moved, *opening]
            history.report(moved[0], way="sent as user text")
    _relabel(history, options)
    if opening:  # such templates also want the roles to take turns
        joined = {*opening, *question}
        merge_neighbours(history, ("user",), lambda _, message: message[0] in joined, report=False)


def _relabel(history: History, options: LateSystemOptions) -> None:
    if not (found := [item for item in history.items if item.role in SYSTEM_ROLES]):
        return
    block = system_block(history) if _may_lead(history, options) else []
    if len(found) == len(block) == 1:  # as in most histories
        return
    leading = list(takewhile(lambda item: have_one_name(item, block[0]), block))
    items = leading.copy()
    for message in in_messages(history.items[len(leading) :]):
        if message[0].role in SYSTEM_ROLES:
            history.report(message[0], way="sent as user text")
            message = history.make_user_text(message, options.label)
        items += message
    history.items = items
    renamed = [item for item in leading if item.role != leading[0].role]
    for item in renamed:
        item.set_role(leading[0].role or "system")
    merge_neighbours(history, SYSTEM_ROLES)
    for item in set(renamed).intersection(history.items):  # it could not be merged
        history.report(item, way="given the first one's role")
