"""One row of the benchmark as a bar chart in SVG."""

from html import escape

from rows import Row

LEFT, BARS, LINE = 270, 400, 26


def chart(row: Row) -> str:
    contenders = sorted(row.contenders, key=lambda contender: contender.median)
    width, height = LEFT + BARS + 80, LINE * (len(contenders) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        f'<text x="12" y="22" font-weight="bold">{escape(row.title)}: median seconds, less is better</text>',
    ]
    for line, contender in enumerate(contenders):
        top, length = LINE * (line + 1.5), BARS * contender.median / contenders[-1].median
        colour = "#1769aa" if contender is row.contenders[0] else "#b0b7bd"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(contender.label)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{LINE - 7}" fill="{colour}"/>',
            f'<text x="{LEFT + length + 6:.1f}" y="{top + 14}">{contender.median:.3f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
