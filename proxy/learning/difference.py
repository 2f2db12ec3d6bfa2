"""What an accepted version of a request has that the usual version lacked. Only that is worth remembering."""

from proxy.rules.rule import Overrides

from .attempts import Attempt, Upstream, Version, in_effect, is_same
from .overrides import Part, combine, only_new, parts_of, without

_MAX_PARTS_COMPARED = 16


async def difference(upstream: Upstream, usual: Version, accepted: Attempt) -> tuple[Overrides, list[Part]]:
    """Return the cures that the accepted version has gained, and those that it has done without."""
    if accepted.basis == "original":  # It has done without every repair.
        dropped = [Part(rule) for rule in in_effect(usual)]
        plain = await upstream.prepare(without(usual.learned, dropped))
        return {each.rule: False for each in (plain.repairs if plain else ())}, dropped
    version = accepted.version
    kept = {rule: override for rule, override in usual.learned.items() if rule in version.learned}
    # A guess switches on many rules at once, and most of them find nothing to do.
    reported = {each.rule for each in (*usual.repairs, *version.repairs)}
    silent = [each for each in parts_of(version.learned, kept) if each.rule not in reported]
    cures = await _without_if_no_matter(upstream, version, version.learned, kept, silent)
    for part in [each for each in parts_of(cures, kept) if each.setting != "only"][:_MAX_PARTS_COMPARED]:
        cures = await _without_if_no_matter(upstream, version, cures, kept, [part])
    return only_new(cures, kept), [Part(rule) for rule in usual.learned if rule not in kept]


async def _without_if_no_matter(
    upstream: Upstream, accepted: Version, cures: Overrides, kept: Overrides, parts: list[Part]
) -> Overrides:
    """Return the cures without these parts if the request then goes up just the same, and otherwise with them."""
    fewer = combine(kept, without(cures, parts))
    version = await upstream.prepare(fewer) if parts else None
    return fewer if version and is_same(version, accepted) else cures
