"""Damaged and marked histories against every template of the llama-cpp-python archive, directly and through the proxy.

Needs `make judges`. Give parts of names to run only some templates.
"""

import json
import sys

from benchmarks.report import table
from tests.support.llama import (
    HEALTHY_LOOP,
    JUDGING_PATHS,
    STOP_AT_ONCE,
    TEMPLATES,
    damaged_histories,
    damaged_items,
    llama_client,
    llama_server,
)
from tests.support.marked import UNPARSED, marked_requests, unread
from tests.support.running import Proxy


def refusals(url, api, histories):
    with llama_client(url) as client:
        replies = {name: client.post(JUDGING_PATHS[api], content=json.dumps(each)) for name, each in histories.items()}
    return {name: reply.text[-250:] for name, reply in replies.items() if reply.status_code != 200}


def accepted(url, histories):
    """For each API, how many directly and how many through the proxy. And the rules that it learned."""
    counts = []
    with Proxy(url) as proxy:
        for api, some in histories.items():
            direct, proxied = refusals(url, api, some), refusals(proxy.url, api, some)
            print(api, len(direct), "refused directly; through the proxy:", proxied, file=sys.stderr)
            counts += [len(some) - len(direct), len(some) - len(proxied)]
        learned = proxy.client.get("/_chatmend/status.json").json()["upstreams"][0]["learned"].get("m (chat)", {})
    return counts, ", ".join(sorted(rule for rule, on in learned.items() if on))


def whole(template):
    """How many marked histories reach the prompt with every mark, directly and through the proxy."""
    with llama_server(template, UNPARSED) as url, Proxy(url) as proxy:
        direct, proxied = ({api: unread(each, url, api) for api in JUDGING_PATHS} for each in (url, proxy.url))
        told = [each["advice"] for each in proxy.logs("leaves messages out")]
    print("unread through the proxy:", proxied, told, file=sys.stderr)
    return [sum(len(marked_requests(api)) - len(lost) for api, lost in each.items()) for each in (direct, proxied)]


def main(wanted):
    histories = {api: damaged_histories() if api == "chat" else damaged_items(api) for api in JUDGING_PATHS}
    rows, left_out = [], []
    for template in sorted((TEMPLATES / "llama.cpp").glob("*.jinja"), key=lambda path: path.name.lower()):
        if wanted and not any(part in template.name for part in wanted):
            continue
        print(template.stem, file=sys.stderr)
        with llama_server(template) as url:
            if url is None or refusals(url, "chat", {"healthy": {**HEALTHY_LOOP, **STOP_AT_ONCE}}):
                left_out.append(template.stem)
            else:
                counts, rules = accepted(url, histories)
                rows.append((template.stem, counts + whole(template), rules))
    rows.append((f"**All {len(rows)}**", [sum(column) for column in zip(*(row[1] for row in rows), strict=True)], ""))
    heads = [f"{api.title()} accepted, of {len(some)}" for api, some in histories.items()]
    heads.append(f"All content read, of {sum(len(marked_requests(api)) for api in histories)}")
    cells = [[name, *map("{} / {}".format, counts[::2], counts[1::2]), rules] for name, counts, rules in rows]
    print(table(["Directly / through chatmend", *heads, "Learned for chat"], cells))
    print("\nThese do not load, or refuse a healthy one-call loop:", ", ".join(left_out) or "none")


if __name__ == "__main__":
    main(sys.argv[1:])
