"""chatmend rules"""

import click

from proxy.display.terminal import fail
from proxy.learning.recognise import ALL_CURES, recognise
from proxy.repair.order import DIALECTS, RULES
from proxy.repair.plan import unknown

from . import manual


@click.command()
@click.argument("name", required=False)
@click.option("--markdown", is_flag=True, help="Print the whole manual of rules.")
def rules(name: str | None, markdown: bool) -> None:
    """List the rules, or explain one. NAME may also be the text of a provider's error."""
    if markdown:
        click.echo(manual.whole())
    elif name is None:
        for rule in manual.in_listing_order():
            click.echo(f"{rule.name:22}{' ' if rule.everywhere else '*'} {manual.marked(rule)}")
        click.echo("\n* On where a profile asks for it, or a refusal teaches it. `chatmend rules NAME` explains one.")
    else:
        click.echo("\n\n".join(manual.section(RULES[each]) for each in _find(name)))


def _find(text: str) -> list[str]:
    if text in RULES:
        return [text]
    quoted = [cure.rule for cure in ALL_CURES if len(text) >= 12 and text.lower() in cure.error.lower()]
    cures = next(filter(None, (recognise(text, api) for api in DIALECTS)), {})
    found = quoted or [rule for rule, switch in reversed(dict(cures).items()) if switch]
    if not found and " " in text.strip():
        fail("no rule is known for this error. The proxy guesses after such a refusal; if that fails, please report it")
    return list(dict.fromkeys(found)) or fail(unknown("rule", text, RULES))
