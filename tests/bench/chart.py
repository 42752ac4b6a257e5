"""One row of the benchmark as a bar chart in SVG."""

from html import escape

LEFT, BARS, LINE = 270, 400, 26


def chart(title: str, seconds: dict[str, float]) -> str:
    width, height = LEFT + BARS + 80, LINE * (len(seconds) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="12" y="22" font-weight="bold">{escape(title)}: median seconds, less is better</text>',
    ]
    for line, label in enumerate(sorted(seconds, key=seconds.__getitem__)):
        top, length = LINE * (line + 1.5), BARS * seconds[label] / max(seconds.values())
        colour = "#1769aa" if label.startswith("libmaploc") else "#b0b7bd"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{LINE - 7}" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6:.1f}" y="{top + 14}">{seconds[label]:.3f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
