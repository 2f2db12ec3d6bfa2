"""chatmend demo"""

import asyncio

import click


@click.command()
@click.option("--keep-running", is_flag=True, help="Leave the proxy and its status page up until Ctrl-C.")
def demo(keep_running: bool) -> None:
    """Send damaged conversations to a strict mock, directly and through the proxy."""
    from proxy.demo.show import show

    raise SystemExit(0 if asyncio.run(show(keep_running)) else 1)
