"""The command line. Commands import the server only when they need it, so the others start quickly."""

import click

from proxy import __version__

from .demo import demo
from .files import check, repair
from .learned import forget, learned
from .rules import rules
from .run import run
from .serve import serve


@click.group(
    commands=[run, serve, demo, check, repair, rules, learned, forget],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="chatmend")
def main() -> None:
    """Repair damaged chat histories, on the wire or on disk."""
