"""Damaged histories against every template of the llama-cpp-python archive, directly and through the proxy.

Needs `make judges`. Give parts of names to run only some templates.
"""

import json
import sys

import httpx

from benchmarks.report import table
from tests.support.llama import HEALTHY_LOOP, STOP_AT_ONCE, TEMPLATES, damaged_histories, llama_server
from tests.support.running import CHAT, Proxy


def refusals(url, histories):
    with httpx.Client(trust_env=False, timeout=120) as client:
        replies = {name: client.post(url + CHAT, content=json.dumps(request)) for name, request in histories.items()}
    return {name: reply.text[-250:] for name, reply in replies.items() if reply.status_code != 200}


def main(wanted):
    histories, rows, left_out = damaged_histories(), [], []
    for template in sorted((TEMPLATES / "llama.cpp").glob("*.jinja"), key=lambda path: path.name.lower()):
        if wanted and not any(part in template.name for part in wanted):
            continue
        with llama_server(template) as url:
            if url is None or refusals(url, {"healthy": {**HEALTHY_LOOP, **STOP_AT_ONCE}}):
                left_out.append(template.stem)
                continue
            direct = refusals(url, histories)
            with Proxy(url) as proxy:
                proxied = refusals(proxy.url, histories)
                learned = proxy.client.get("/_chatmend/status.json").json()["upstreams"][0]["learned"].get("m", {})
        print(template.stem, len(direct), "refused directly; through the proxy:", proxied, file=sys.stderr)
        rules = ", ".join(sorted(rule for rule, on in learned.items() if on))
        rows.append([template.stem, len(histories) - len(direct), len(histories) - len(proxied), rules])
    rows.append(
        [f"**All {len(rows)}, of {len(rows) * len(histories)}**", *(sum(row[n] for row in rows) for n in (1, 2)), ""]
    )
    print(
        table([f"Accepted, of {len(histories)}", "Direct", "Proxied", "Learned"], [list(map(str, row)) for row in rows])
    )
    print("\nThese do not load, or refuse a healthy one-call loop:", ", ".join(left_out) or "none")


if __name__ == "__main__":
    main(sys.argv[1:])
