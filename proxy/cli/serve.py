"""chatmend serve"""

import os
from typing import Any

import click

from proxy.display.terminal import fail

from .options import Decorator, together


def server_options(usual_port: str) -> Decorator:
    """Those that `run` has too."""
    options = (
        ("--upstream", "URL|NAME", "The base_url that the agent used before, or a provider's name."),
        ("--api-key-env", "NAME", "The variable that holds the upstream's key, for chatmend to send."),
        ("--profile", "NAME", "Which provider's rules apply.  [default: auto]"),
        ("--mode", "repair|observe", "observe reports defects and changes nothing.  [default: repair]"),
        ("--host", "ADDRESS", "Where to listen.  [default: 127.0.0.1]"),
        ("--port", "PORT", f"0 takes any free port.  [default: {usual_port}]"),
        ("--admin-port", "PORT", "A second port, for /metrics, /healthz and /readyz alone."),
        ("--capture", "DIR", "Save requests with new damage or a refusal here."),
        ("--store", "FILE|URL", "Keep what is learned in this SQLite file, or in redis://HOST."),
        ("--log-level", "LEVEL", "debug also shows repeated and harmless repairs.  [default: info]"),
        ("--config", "FILE", "YAML settings. Each is also a CHATMEND_* variable."),
    )
    mending = click.option(
        "--mend-replies", is_flag=True, default=None, help="Also mend replies, such as a call that came as text."
    )
    return together(*(click.option(flag, metavar=metavar, help=words) for flag, metavar, words in options), mending)


@click.command()
@server_options("8484")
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
    server.reload_on_sighup(lambda: load_settings(flags, os.environ))
    click.echo(server.banner())
    server.serve_forever()
