"""The image's health check. It reads the same variables and file as the server, but cannot see its flags."""

import http.client
import os

from proxy.config import load_settings


def is_healthy() -> bool:
    settings = load_settings({}, os.environ)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    connection = http.client.HTTPConnection(host, settings.port, timeout=4)
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


if __name__ == "__main__":
    raise SystemExit(not is_healthy())
