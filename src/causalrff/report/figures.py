"""Each figure of a page as an SVG file.

They are copied from the page itself, so a figure is drawn in one place, and none can be missed.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate, takewhile
from xml.etree.ElementTree import Element

from causalrff.report.drawing import LINE, MARGIN, Box, Drawing, text_width
from causalrff.report.markup import has_class, parse, words

FIGURES = "figure-*.svg"
_PLOT_WIDTH, _CHART, _CELL, _GAP = 380, (560, 300), 38, 18  # in pixels, to suit a journal's page


def render_figures(page: str) -> dict[str, str]:
    """The name and text of a file for each figure in the HTML `page`, by the section it is in."""
    root = parse(page)
    parents = {child: parent for parent in root.iter() for child in parent}
    elements, found = list(root.iter()), defaultdict(list)
    section = heading = ""
    for at, element in enumerate(elements):
        if element.tag in ("h2", "h3"):
            section, heading = element.get("id", section), words(element)
        elif draw := _drawer(element):
            drawing = Drawing(heading, parents[element].get("class", ""))
            draw(drawing, element, parents[element])
            rest = takewhile(lambda each: each.tag not in ("h2", "h3"), elements[at:])
            _legend(
                drawing,
                [
                    k
                    for each in rest
                    if has_class(each, "note")
                    for k in each
                    if has_class(k, "key")
                ],
            )
            found[section].append(drawing)
    style, files = _plain_style(root.findtext(".//style", "")), {}
    for section, drawings in found.items():
        for number, drawing in enumerate(drawings, 1):
            name = FIGURES.replace("*", section + f"-{number}" * (len(drawings) > 1))
            files[name] = drawing.to_svg(name, style)
    return files


def _drawer(element: Element) -> Callable[[Drawing, Element, Element], None] | None:
    if element.tag == "table" and element.find(".//svg") is not None:
        return _rows
    kinds = {"chart": _chart, "heat": _heat, "flow": _flow}
    return next((draw for kind, draw in kinds.items() if has_class(element, kind)), None)


def _rows(drawing: Drawing, table: Element, _: Element) -> None:
    """A table with a plot in one column, such as a forest plot."""
    rows = [(row, _columns(row)) for row in table.iter("tr")]
    widths: dict[int, float] = defaultdict(float)
    for column, cell in (pair for _, cells in rows for pair in cells):
        least = _PLOT_WIDTH if has_class(cell, "plot") else _GAP * has_class(cell, "level")
        wanted = text_width(words(cell)) + _GAP * (1 + has_class(cell, "level"))
        widths[column] = max(widths[column], least, wanted)
    edges = list(accumulate((widths[at] for at in range(max(widths) + 1)), initial=float(MARGIN)))
    for row, cells in rows:
        heading, top = row.find("th") is not None, drawing.top
        height = 2 * LINE if heading else LINE + 2
        bold = " bold" * (heading or has_class(row, "main") or has_class(row, "group"))
        for column, cell in cells:
            left, right, text = edges[column], edges[column + 1], words(cell)
            middle = top + height - LINE / 2 - 1
            if (plot := cell.find("svg")) is not None:
                drawing.write(text, (left + right) / 2, top + LINE / 2, bold)
                below = LINE * heading
                drawing.place(plot, Box(left, top + below, right - left, height - below))
            elif column and not has_class(cell, "text"):
                drawing.write(text, right, middle, f"end{bold}{' flag' * has_class(cell, 'flag')}")
            else:
                drawing.write(text, left + _GAP * has_class(cell, "level"), middle, f"start{bold}")
        drawing.top += height
        if heading:
            drawing.add("line", "zero", x1=MARGIN, x2=edges[-1], y1=drawing.top, y2=drawing.top)
    drawing.reach(edges[-1])


def _chart(drawing: Drawing, figure: Element, parent: Element) -> None:
    """A plot with two axes, and any rows of numbers that stand below it."""
    below = [row for each in parent if has_class(each, "at-risk") for row in each]
    left = MARGIN + max([50, *(text_width(words(row)) + 2 * _GAP for row in below[1:])])
    drawing.write(figure.findtext("b", ""), MARGIN, MARGIN + LINE / 2, "start bold")
    for plot in figure.findall("div/svg"):
        drawing.place(plot, Box(left, MARGIN + 1.5 * LINE, *_CHART))
    drawing.top += _CHART[1] + 2.5 * LINE
    for caption in figure.findall("figcaption"):
        middle = max(left + _CHART[0] / 2, MARGIN + text_width(words(caption)) / 2)
        drawing.write(words(caption), middle, drawing.top + LINE / 2, "")
        drawing.top += LINE
    for row in below:
        drawing.write(
            words(row), MARGIN, drawing.top + LINE / 2, "start" + " bold" * (row.tag == "b")
        )
        for key in row.findall("span"):
            drawing.add(
                "rect",
                key.get("class", ""),
                x=left - 2 * _GAP + 4,
                y=drawing.top + 5,
                width=10,
                height=10,
            )
        for plot in row.findall("svg"):
            drawing.place(plot, Box(left, drawing.top, _CHART[0], LINE))
        drawing.top += LINE


def _heat(drawing: Drawing, table: Element, _: Element) -> None:
    names, *rows = table.iter("tr")
    room, size = max(map(text_width, map(words, names))), _CELL / (1 + has_class(table, "dense"))
    left, drawing.top = MARGIN + room + 6, MARGIN + room + 6
    for at, name in enumerate(names[1:]):
        turn = f"translate({left + (at + 0.5) * size + 4.5:.1f} {drawing.top - 6:.1f}) rotate(-90)"
        drawing.add("text", "label start", transform=turn).text = words(name)
    for name, *cells in rows:
        drawing.write(words(name), left - 6, drawing.top + size / 2, "end")
        for at, cell in enumerate(cells):
            fill, _comma, light = cell.get("style", "").removeprefix("background: ").partition(";")
            x, side = left + at * size, size - 1
            drawing.add("rect", x=x, y=drawing.top, width=side, height=side, style=f"fill: {fill}")
            drawing.write(words(cell), x + size / 2, drawing.top + size / 2, "light" * bool(light))
        drawing.top += size
    drawing.reach(left + len(rows) * size)


def _flow(drawing: Drawing, flow: Element, _: Element) -> None:
    """Boxes down a stem, with the exclusions at its side and the arms at its foot."""
    boxes = [
        (box, [words(line) for line in _lines(box)]) for box in flow.iter() if has_class(box, "box")
    ]
    width = max(text_width(line) for _, lines in boxes for line in lines) + 2 * _GAP
    arms = [lines for box, lines in boxes if has_class(box, "arm")]
    stem = MARGIN + (len(arms) * (width + _GAP) - _GAP) / 2

    def join(x1: float, y1: float, x2: float, y2: float) -> None:
        drawing.add("line", "zero", x1=x1, y1=y1, x2=x2, y2=y2)

    def frame(lines: list[str], left: float) -> float:
        height = LINE * (len(lines) + 0.6)
        drawing.add("rect", "hollow", x=left, y=drawing.top, width=width, height=height)
        drawing.reach(left + width)
        for at, line in enumerate(lines):
            drawing.write(line, left + width / 2, drawing.top + LINE * (at + 0.8), "")
        return height

    for box, lines in boxes[: len(boxes) - len(arms)]:
        aside, top = has_class(box, "aside"), drawing.top
        height = frame(lines, stem + 2 * _GAP if aside else stem - width / 2)
        if aside:
            join(stem, top + height / 2, stem + 2 * _GAP, top + height / 2)
        drawing.top += height + _GAP
        join(stem, top + height * (not aside), stem, drawing.top)
    middles = [MARGIN + at * (width + _GAP) + width / 2 for at in range(len(arms))]
    join(middles[0], drawing.top, middles[-1], drawing.top)
    drawing.top += _GAP
    for middle in middles:
        join(middle, drawing.top - _GAP, middle, drawing.top)
    drawing.top += max(frame(lines, x - width / 2) for lines, x in zip(arms, middles, strict=True))


def _legend(drawing: Drawing, keys: list[Element]) -> None:
    left: float = MARGIN
    for key in keys:
        drawing.add("rect", key.get("class", ""), x=left, y=drawing.top + 11, width=10, height=10)
        drawing.write(words(key), left + 15, drawing.top + 16)
        left += text_width(words(key)) + 2 * _GAP
    drawing.top += (LINE + 6) * bool(keys)


def _columns(row: Element) -> list[tuple[int, Element]]:
    starts = accumulate((int(cell.get("colspan", 1)) for cell in row), initial=0)
    return list(zip(starts, row, strict=False))


def _lines(box: Element) -> list[Element]:
    lines = [Element("line")]
    lines[0].text = box.text
    for child in box:
        lines += [Element("line")] * (child.tag == "br")
        lines[-1].append(child)
    return lines


def _plain_style(style: str) -> str:
    """The page's `style` as drawing programs read it: without variables, or rules for media."""
    values = dict(re.findall(r"(--\w+): ([^;]+);", style))
    rules = style[style.index("}") + 1 :].partition("\n@")[0]
    return re.sub(r"var\((--\w+)\)", lambda name: values[name[1]], rules)
