"""The README's chart: a pair of bars for each comparison."""

from html import escape

from bench.stage import Figure

WIDTH, LABELS, LONGEST_BAR, ROW = 890, 280, 300, 48


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def draw(figures: list[Figure]) -> str:
    """Each pair has a scale of its own, which starts at zero."""
    height = ROW * len(figures) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img"'
        ' font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">',
        "<title>procx beside its peers</title>",
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for index, figure in enumerate(figures):
        top = 14 + index * ROW
        better = "more" if figure.more_is_better else "less"
        parts += [
            f'<text x="12" y="{top + 13}" font-weight="600">{escape(figure.what)}</text>',
            f'<text x="12" y="{top + 31}" fill="#59636e">{figure.unit}, {better} is better</text>',
        ]
        bars = [
            (f"procx ({number(figure.score)}×)", figure.value, "#0969da"),
            (figure.peer, figure.peer_value, "#afb8c1"),
        ]
        for y, (name, value, colour) in zip((top, top + 18), bars, strict=True):
            length = LONGEST_BAR * value / max(figure.value, figure.peer_value)
            parts += [
                f'<rect x="{LABELS}" y="{y}" width="{length:.1f}" height="16" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{y + 13}">{number(value)} {escape(name)}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
