"""chatmend serve"""

import os
from typing import Any

import click

from proxy.display.terminal import fail


@click.command()
@click.option("--upstream", metavar="URL|NAME", help="The base_url that the agent used before, or a provider's name.")
@click.option("--profile", metavar="NAME", help="Which provider's rules apply.  [default: auto]")
@click.option(
    "--mode", metavar="repair|observe", help="observe reports defects and changes nothing.  [default: repair]"
)
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="0 takes any free port.  [default: 8484]")
@click.option("--admin-port", metavar="PORT", help="A second port, for /metrics, /healthz and /readyz alone.")
@click.option("--capture", metavar="DIR", help="Save requests with new corruption or a refusal here.")
@click.option("--store", metavar="FILE|URL", help="Keep what is learned in this SQLite file, or in redis://HOST.")
@click.option("--log-level", metavar="LEVEL", help="debug also shows repeated and harmless repairs.  [default: info]")
@click.option("--config", metavar="FILE", help="YAML settings. Each is also a CHATMEND_* variable.")
def serve(**flags: Any) -> None:
    """Run the proxy."""
    from proxy.config import ConfigError, load_settings
    from proxy.server.process import Server
    from proxy.telemetry import logs

    try:
        settings = load_settings(flags, os.environ)
        logs.configure(settings.log_level, settings.log_format)
        logs.adopt_library_logs()
        server = Server(settings, os.environ)
    except ConfigError as error:
        fail(str(error))
    click.echo(server.banner())
    server.serve_forever()
