"""What the manual says, as far as a program can check it."""

import re

import pytest

from proxy.apis import RULES
from proxy.learning.recognise import cures_of
from tests.support.running import ROOT, chatmend

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def test_the_manual_of_rules_is_current():
    assert chatmend("rules", "--markdown").stdout == (ROOT / "docs/rules.md").read_bytes(), "run `make docs`"


def test_the_errors_that_open_the_readme_are_known_ones():
    errors = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1].splitlines()
    assert errors
    assert [
        error for error in errors if not any(error in cure.error for rule in RULES.values() for cure in cures_of(rule))
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(name, anchor):
        target = page.parent / name if name else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]

    links = re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_rule_that_contributing_shows_is_the_real_one():
    shown = (ROOT / "CONTRIBUTING.md").read_text().partition("```python\n")[2].partition("```")[0]
    assert shown.startswith("@rule(") and shown in (ROOT / "proxy/rules/media.py").read_text()
