"""Draws docs/ratios.svg from the README's table of speeds, where the figures stand."""

import math
import re
from html import escape
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROW, LEFT, DECADE, TOP = 38, 16, 290, 34
STYLE = """text { font: 13px sans-serif; fill: #222 } .axis { fill: #666; text-anchor: middle }
line { stroke: #ddd } .bar { fill: #2a6fb0 }"""


def draw(readme: str) -> str:
    rows = re.findall(r"^\| (.+?) \| .+? \| (([\d.]+)\u00d7 .+?) \|$", readme, re.MULTILINE)
    rows.sort(key=lambda row: -float(row[2]))
    width, height = 2 * LEFT + 3 * DECADE, TOP + ROW * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
    ]
    for power in range(3):
        x = LEFT + power * DECADE
        parts += [f'<line x1="{x}" x2="{x}" y1="{TOP - 8}" y2="{height - 8}"/>']
        parts += [f'<text class="axis" x="{x}" y="{TOP - 14}">{10**power}\u00d7</text>']
    for number, (work, beside, ratio) in enumerate(rows):
        y, size = TOP + number * ROW, round(DECADE * math.log10(float(ratio)))
        peer = escape(re.split("[;,]", beside.replace("`", ""))[0])
        parts += [f'<text x="{LEFT + 4}" y="{y + 11}">{escape(work)}</text>']
        parts += [f'<rect class="bar" x="{LEFT}" y="{y + 16}" width="{size}" height="14"/>']
        parts += [f'<text x="{LEFT + size + 6}" y="{y + 28}" font-weight="bold">{peer}</text>']
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    (ROOT / "docs/ratios.svg").write_text(draw((ROOT / "README.md").read_text()))
