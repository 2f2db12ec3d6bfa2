"""The speed benchmark's figures as Markdown tables and an SVG chart."""

import math

# How many times less processor time than LiteLLM chatmend should take.
TARGETS = {"small request": 25, "400 KB history": 18, "400 KB, damaged": 14, "4 MB history": 8, "SSE chunk": 15}
COLOURS = {"nginx": "#8a94a0", "chatmend": "#1a7440", "LiteLLM": "#c0701f"}


def table(heading, rows):
    return "\n".join("| " + " | ".join(row) + " |" for row in [heading, ["---"] * len(heading), *rows])


def duration(seconds):
    value, unit = (
        (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms") if seconds >= 1e-3 else (seconds * 1e6, "µs")
    )
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:.0f} {unit}"


def tables(figures):
    direct = figures["direct"]
    peers = {name: own for name, own in figures.items() if name != "direct"}
    ours, theirs = peers.get("chatmend"), peers.get("LiteLLM")

    def row(title, key, show, target, met):
        ratio = theirs[key] / ours[key] if ours and theirs else None
        verdict = [f"{ratio:.1f}", target, "yes" if met(ratio) else "**no**"] if ratio else ["", target, ""]
        return [title, *(show(own[key]) for own in peers.values()), *verdict]

    rows = [
        row(f"Processor time: {work}", work, duration, f"ratio {times}", lambda ratio, times=times: ratio >= times)
        for work, times in TARGETS.items()
    ]
    rows += [
        row(
            f"500 streams, against {duration(direct['streams'])} direct",
            "streams",
            lambda took: f"{took / direct['streams']:.2f} times",
            "within 1.15 times",
            lambda _: ours["streams"] <= 1.15 * direct["streams"],
        ),
        row("Peak memory", "peak", lambda size: f"{size:.0f} MB", "under 100 MB", lambda _: ours["peak"] < 100),
        row("Start to first request", "start", duration, "ratio 10", lambda ratio: ratio > 10),
    ]
    added = [
        [
            work,
            *(
                " / ".join(f"{(a - b) * 1e3:.2f}" for a, b in zip(own["latency"][work], base, strict=True))
                for own in peers.values()
            ),
        ]
        for work, base in direct["latency"].items()
    ]
    first = table(["", *peers, "LiteLLM / chatmend", "Target", "Met"], rows)
    return first + "\n\n" + table(["Added latency in ms, median / 99th percentile", *peers], added)


def chart(figures):
    def x(seconds):
        return 140 + 110 * math.log10(seconds / 1e-5)

    def label(left, top, words, extra=""):
        return f'<text x="{left:.0f}" y="{top}" {extra}>{words}</text>'

    parts = [label(16, 24, "Processor time of the proxy (logarithmic; shorter is better)", 'font-weight="bold"')]
    for seconds in (1e-5, 1e-4, 1e-3, 1e-2, 1e-1):
        parts.append(f'<path d="M{x(seconds):.0f} 40V375" stroke="#ddd"/>')
        parts.append(label(x(seconds), 392, duration(seconds), 'text-anchor="middle" fill="#666"'))
    for group, work in enumerate(TARGETS):
        parts.append(label(16, 76 + 66 * group, work))
        for place, name in enumerate(name for name in COLOURS if name in figures):
            top, end = 46 + 66 * group + 18 * place, max(142, x(figures[name][work]))
            parts.append(f'<rect x="140" y="{top}" width="{end - 140:.0f}" height="15" fill="{COLOURS[name]}"/>')
            parts.append(label(end + 6, top + 12, f"{name} {duration(figures[name][work])}"))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 404" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, '<rect width="760" height="404" fill="#fff"/>', *parts, "</svg>\n"])
