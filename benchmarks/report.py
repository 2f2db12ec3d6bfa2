"""The speed benchmark's figures as Markdown tables and an SVG chart."""

import math
from statistics import median

CHARTED = ("Small request", "400 KB, generic", "400 KB, deepseek, damaged", "400 KB, Messages", "4 MB, generic")
STORES = ("file", "Valkey")
COLOURS = {"nginx": "#8a94a0", "chatmend": "#1a7440", "LiteLLM": "#c0701f"}


def table(heading, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [heading, ["---"] * len(heading), *rows])


def duration(seconds):
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    )
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


def _ratio(row, one, other):
    return f"{row[one][0] / row[other][0]:.2f}"[:4].rstrip(".") if one in row and other in row else ""


def _times(rows, heading, names, ratios, with_latency=False):
    def cells(row):
        times = [duration(row[name][0]) if name in row else "" for name in names]
        added = [duration(row["chatmend"][1] - row["direct"][1])] if with_latency else []
        return [*times, *(_ratio(row, *pair) for pair in ratios), *added]

    heads = [heading, *names, *map(" / ".join, ratios), *["Added latency"] * with_latency]
    return table(heads, [[title, *cells(row)] for title, row in rows.items()])


def tables(figures):
    names = ["nginx", "LiteLLM", "chatmend"]
    ratios = [("chatmend", "nginx"), ("LiteLLM", "chatmend")]
    found = [
        _times(figures["rows"], "Processor time", names, ratios, with_latency=True),
        table(
            ["Against the baseline", "Going on", "First request", "Its processor time"],
            [
                [
                    title,
                    *(_ratio(each, "chatmend", "baseline") for each in (figures["rows"][title], first)),
                    duration(first["chatmend"][0]),
                ]
                for title, first in figures["firsts"].items()
            ],
        ),
        _times(figures["stores"], "With a store", ["chatmend", *STORES], [(name, "chatmend") for name in STORES]),
    ]

    def row(title, values, show):
        return [title, *(show(values[name]) if name in values else "" for name in names)]

    rest = [
        row("Peak memory", figures["peak"], "{:.0f} MB".format),
        row("Start to first request", figures["start"], duration),
    ]
    if figures["streams"]:
        chunk, took = ({name: median(each) for name, each in figures[key].items()} for key in ("chunk", "streams"))
        rest += [
            row("Processor time of an SSE chunk", chunk, duration),
            row("The same without `watch_replies`", {"chatmend": chunk["not watching"]}, duration),
            row("The same while reasoning is recalled", {"chatmend": chunk["recall"]}, duration),
            row("The same with `mend_replies`", {"chatmend": chunk["mending"]}, duration),
            *[
                row("The same in the baseline", {"chatmend": chunk.get("baseline")}, duration)
                for _ in chunk.keys() & {"baseline"}
            ],
            row(
                f"500 streams, against {duration(took['direct'])} directly",
                took,
                lambda t: f"{t / took['direct']:.2f} times",
            ),
            row("A stream's longest pause beside 4 MB requests", figures["pause"], duration),
            row("The same without checkpoints", {"chatmend": figures["pause"]["no checkpoints"]}, duration),
        ]
    return "\n\n".join(each for each in [*found, table(["Measure", *names], rest)] if each.count("\n") > 1)


def chart(figures):
    def x(seconds):
        return 200 + 100 * math.log10(seconds / 1e-5)

    def label(left, top, words, extra=""):
        return f'<text x="{left:.0f}" y="{top}" {extra}>{words}</text>'

    parts = [label(16, 24, "Processor time of the proxy (logarithmic; shorter is better)", 'font-weight="bold"')]
    for seconds in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
        parts.append(f'<path d="M{x(seconds):.0f} 40V375" stroke="#ddd"/>')
        parts.append(label(x(seconds), 392, duration(seconds), 'text-anchor="middle" fill="#666"'))
    for group, work in enumerate(CHARTED):
        parts.append(label(16, 76 + 66 * group, work))
        for place, name in enumerate(name for name in COLOURS if name in figures["rows"][work]):
            seconds = figures["rows"][work][name][0]
            top, end = 46 + 66 * group + 18 * place, max(202, x(seconds))
            parts.append(f'<rect x="200" y="{top}" width="{end - 200:.0f}" height="15" fill="{COLOURS[name]}"/>')
            parts.append(label(end + 6, top + 12, f"{name} {duration(seconds)}"))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 404" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="760" height="404" fill="#fff"/>', *parts, "</svg>\n"])
