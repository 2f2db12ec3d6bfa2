"""Finding out whether llama-server's chat template is why it refuses a request, without running the model."""

from collections.abc import Iterable
from itertools import islice
from time import monotonic

from proxy.rules.rule import Overrides

from .attempts import Candidate, Upstream, Version
from .checks import halves
from .overrides import Part, combine, parts_of, without
from .probes import is_probed, probe
from .reading import ParsedError
from .removals import is_unstated

_MAX_RENDERED = 60


class Template:
    """What one search has found out. On a server that cannot render a request, it finds out nothing."""

    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self.is_at_fault = False  # for the latest refusal
        self.can_judge = False  # It is at fault, and rendering shows whether another version would do.
        self.proven: Overrides | None = None  # the cures that probes have shown it to need

    async def cures_for(self, refused: Version, error: ParsedError, deadline: float) -> Overrides | None:
        """Return the cures to try if the template is at fault. Probes are made only once."""
        if not self._upstream.can_render:
            return None
        renders = await self._upstream.renders(refused)
        self.can_judge = renders is False
        self.is_at_fault = self.can_judge or (renders is None and error.is_from_template)
        if self.proven is not None or not self.is_at_fault:
            return None
        self.proven = await probe(self._upstream, refused.template_options, deadline)
        if self.proven is None:  # It does not even render a plain request, so its verdicts mean nothing.
            self.is_at_fault, self.can_judge = error.is_from_template, False
            return None
        # What the probes show replaces what was shared, which may be from another model.
        shared = [Part(rule) for rule, override in refused.learned.items() if is_probed(rule, override)]
        stated = {rule: override for rule, override in error.cures.items() if not is_unstated(rule)}
        return combine(without(refused.learned, shared), stated, self.proven)

    async def smallest_change(self, listed: Iterable[Candidate], refused: Version, deadline: float) -> list[Candidate]:
        """Return a list of the first candidate that renders, cut down to the parts that the template needs."""
        for candidate in islice(listed, _MAX_RENDERED):
            if candidate.cures is not None and await self._renders(candidate.cures, refused, deadline):
                return [Candidate(await self._narrowed(candidate.cures, refused, deadline), "hint")]
        return []

    async def _narrowed(self, cures: Overrides, refused: Version, deadline: float) -> Overrides:
        groups = [tuple(parts_of(cures, refused.learned))]
        for group in islice(groups, _MAX_RENDERED):
            fewer = combine(refused.learned, without(cures, group))
            if await self._renders(fewer, refused, deadline):
                cures = fewer
            else:
                groups += halves(group)
        return cures

    async def _renders(self, cures: Overrides, refused: Version, deadline: float) -> bool:
        version = await self._upstream.prepare(cures) if monotonic() < deadline else None
        return bool(version and version.body != refused.body and await self._upstream.renders(version))
