"""Draws the benchmark's figures as an SVG chart.

Usage: bench --json --survey scaling | python3 scripts/chart.py > docs/performance.svg
"""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from typing import TypedDict

WIDTH = 760
LINE = 20
PANEL_HEIGHT = 190
OURS = "#1f6fb2"
STOCK = "#8a8a8a"
LOSS = "#c8562d"


class Row(TypedDict):
    name: str
    ratio: float


class Point(TypedDict):
    name: str
    blocks: int
    ours_us: float
    baseline_us: float


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def path(points: list[tuple[float, float]], colour: str, width: int) -> str:
    corners = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
    return f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def ratios(rows: list[Row], top: int) -> Iterator[str]:
    """A bar for each row, from a ratio of 1, on a logarithmic scale."""
    origin = 390
    per_doubling = 75
    yield text(10, top, "The baseline's time over ours")
    for index, row in enumerate(rows, start=1):
        y = top + index * LINE
        end = origin + per_doubling * math.log2(row["ratio"])
        yield text(180, y + 4, row["name"], "end")
        yield path([(origin, y), (end, y)], OURS if end >= origin else LOSS, 12)
        yield text(max(origin, end) + 6, y + 4, f"{row['ratio']:.2f}")
    yield path([(origin, top + 8), (origin, top + len(rows) * LINE + 12)], STOCK, 1)


def scaling(points: list[Point], left: int, top: int) -> Iterator[str]:
    """One collective's time against its blocks, which are on a logarithmic scale."""
    width = WIDTH // 2 - 90
    height = PANEL_HEIGHT - 60
    most_blocks = max(2, *(point["blocks"] for point in points))
    longest = math.ceil(max(max(point["ours_us"], point["baseline_us"]) for point in points))

    def at(blocks: int, time: float) -> tuple[float, float]:
        x = left + 40 + width * math.log(blocks, most_blocks)
        return x, top + 15 + height * (1 - time / longest)

    yield text(left + 10, top, f"{points[0]['name']}: µs against blocks")
    yield path([at(1, longest), at(1, 0), at(most_blocks, 0)], "#222", 1)
    for time in (0, longest):
        yield text(left + 34, at(1, time)[1] + 4, str(time), "end")
    for blocks in (point["blocks"] for point in points[:-2:2] + points[-1:]):
        yield text(at(blocks, 0)[0], top + height + 30, str(blocks), "middle")
    stock = [at(point["blocks"], point["baseline_us"]) for point in points]
    ours = [at(point["blocks"], point["ours_us"]) for point in points]
    for index, (name, line, colour) in enumerate([("stock", stock, STOCK), ("ours", ours, OURS)]):
        yield path(line, colour, 2)
        yield text(left + 50 + 45 * index, top + 25, name, colour=colour)


def chart(device: str, rows: list[Row], points: list[Point]) -> Iterator[str]:
    names = list(dict.fromkeys(point["name"] for point in points))
    panels_top = (len(rows) + 4) * LINE
    height = panels_top + PANEL_HEIGHT * math.ceil(len(names) / 2)
    size = f'width="{WIDTH}" height="{height}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    yield f'<rect {size} fill="white"/>'
    yield text(WIDTH - 10, LINE, device, "end")
    yield from ratios(rows, LINE)
    for index, name in enumerate(names):
        own = [point for point in points if point["name"] == name]
        yield from scaling(own, index % 2 * WIDTH // 2, panels_top + index // 2 * PANEL_HEIGHT)
    yield "</svg>"


def main() -> None:
    try:
        report = json.load(sys.stdin)
        lines = list(chart(report["device"], report["rows"], report.get("scaling", [])))
    except (KeyError, TypeError, ValueError) as error:
        sys.exit(f"error: the input is not what `bench --json` prints: {error!r}")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
