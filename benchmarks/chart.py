"""The chart of gold page shown against the time to a first answer, drawn from first_answer.py's table."""

import math
import re

WIDTH, HEIGHT = 700, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 660, 30, 320
SECONDS = (1, 10, 100, 1000)
SHARES = (0, 0.2, 0.4, 0.6, 0.8)
POINT = re.compile(r"\| (?:([\w ]+): )?([\d.]+) s, [\d,]+ MB, gold page ([\d.]+)")


def x_of(seconds: float) -> int:
    return round(LEFT + (RIGHT - LEFT) * math.log10(seconds) / math.log10(SECONDS[-1]))


def y_of(share: float) -> int:
    return round(BOTTOM - (BOTTOM - TOP) * share / SHARES[-1])


def label(x: int, y: int, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'


def chart(table: str) -> str:
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for seconds in SECONDS:
        parts.append(f'<path d="M{x_of(seconds)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(label(x_of(seconds), BOTTOM + 18, f"{seconds:,} s"))
    for share in SHARES:
        parts.append(f'<path d="M{LEFT} {y_of(share)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(label(LEFT - 8, y_of(share) + 4, f"{share:.1f}", "end"))
    parts.append(label(WIDTH // 2, HEIGHT - 18, "Time from a new folder to the first answer (logarithmic)"))
    parts.append(label(LEFT, TOP - 12, "Gold page shown in the first request", "start"))

    for number, (name, seconds, share) in enumerate(dict.fromkeys(POINT.findall(table))):
        x, y = x_of(float(seconds)), y_of(float(share))
        colour = "#777" if name else "#2b6cb0"
        above_or_below = -14 if number % 2 == 0 else 24  # Two peers may lie close together.
        parts.append(f'<circle cx="{x}" cy="{y}" r="7" fill="{colour}"/>')
        parts.append(label(x, y + above_or_below, f"{name or 'nanochain'}: {seconds} s, {share}"))
    size = f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
