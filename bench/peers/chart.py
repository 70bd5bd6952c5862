"""A run as an SVG chart: a dot for every case, and the worst kind of work at the top."""

import math
from html import escape

from .cases import FLOATS, ROWWISE, SMALL_INTEGERS, WIDE_INTEGERS, Case
from .results import Match, Result, Run

WIDTH, LEFT, RIGHT, TOP, ROW = 920, 200, 630, 104, 24
INK, FAINT, RULE, WIN, LOSS = "#1f2328", "#59636e", "#d8dee4", "#0969da", "#cf4a00"
OPERATIONS = {"gemv": "GEMV", "bag": "Bag", "gather": "Gather", "gated_mean": "Gated mean"}


def kind(case: Case) -> str:
    if case.operation == "decode":
        return "GPT-2 decoding"
    if case.rows == 1:
        return "Calls on one row"
    if case.variant in ("unpacked", "exact"):
        formats = case.variant
    elif case.format in FLOATS:
        formats = "floats"
    elif case.format in SMALL_INTEGERS + WIDE_INTEGERS:
        formats = "integers"
    elif case.operation == "gather":
        formats = "quantised"
    else:
        formats = case.format if case.format in ("q4_0", "q8_0", *ROWWISE) else "other GGUF"
    return f"{OPERATIONS[case.operation]}, {formats}"


def text(x: float, y: float, words: str, colour: str = INK, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}"/>'


def colour_of(ratio: float) -> str:
    return WIN if ratio >= 1 else LOSS


def draw(run: Run) -> str:
    """The command is left out, because its lead is mostly Python's time to start."""
    rows: dict[str, list[tuple[Result, Match]]] = {}
    for result, match in run.ranked():
        if result.case.variant != "command":
            rows.setdefault(kind(result.case), []).append((result, match))
    ratios = [match.ratio for row in rows.values() for _, match in row]
    low = math.floor(math.log2(min([*ratios, 0.5])))
    high = math.ceil(math.log2(max([*ratios, 2])))
    bottom = TOP + ROW * len(rows)

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(ratio) - low) / (high - low)

    losses = sum(ratio < 1 for ratio in ratios)
    counts = " or ".join(map(str, sorted({result.threads for result in run.results})))
    title = "membound's speed over that of the fastest peer"
    caption = f"A dot for each of {len(ratios)} cases, of which membound loses {losses}."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 58}"'
        ' font-family="Helvetica, Arial, sans-serif" font-size="13">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
        text(20, 32, title, style='font-size="18" font-weight="bold"'),
        text(20, 54, f"{caption} {run.setting['CPU']}, {counts} threads.", FAINT),
        f'<rect x="{LEFT}" y="{TOP}" width="{place(1) - LEFT:.1f}" height="{bottom - TOP}"'
        ' fill="#fff4ec"/>',
        text(place(1) - 8, TOP - 10, "slower", LOSS, 'text-anchor="end"'),
        text(place(1) + 8, TOP - 10, "faster", WIN),
        text(RIGHT + 62, TOP - 10, "worst", FAINT, 'text-anchor="end"'),
        text(RIGHT + 72, TOP - 10, "against", FAINT),
    ]
    for power in range(low, high + 1):
        x, label = place(2**power), f"{2**power}x" if power >= 0 else f"1/{2**-power}"
        parts.append(line(x, TOP, x, bottom, RULE if power else INK))
        parts.append(text(x, bottom + 18, label, FAINT, 'text-anchor="middle"'))
    for index, (name, row) in enumerate(rows.items()):
        y, worst = TOP + ROW * (index + 0.5), row[0][1]
        parts.append(text(LEFT - 14, y + 4, name, style='text-anchor="end"'))
        parts.append(line(LEFT, y, RIGHT, y, RULE))
        parts += [
            f'<circle cx="{place(match.ratio):.1f}" cy="{y:.0f}" r="4.5" fill-opacity=".55"'
            f' fill="{colour_of(match.ratio)}"/>'
            for _, match in row
        ]
        bold = 'text-anchor="end" font-weight="bold"'
        parts.append(text(RIGHT + 62, y + 4, f"{worst.ratio:.2f}x", colour_of(worst.ratio), bold))
        parts.append(text(RIGHT + 72, y + 4, worst.peer.name + " *" * worst.peer_is_rougher, FAINT))
    if any(row[0][1].peer_is_rougher for row in rows.values()):
        parts.append(text(20, bottom + 44, "* The peer's answer is less accurate.", FAINT))
    return "\n".join([*parts, "</svg>\n"])
