"""A standalone SVG, onto which the page's plots are copied in absolute coordinates."""

import re
import unicodedata
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

MARGIN, LINE = 12, 20  # in pixels, around a figure and for each line of text
_LETTER = 7.2  # a generous mean width at 13 pixels, since a file cannot measure its reader's fonts
_ACROSS, _DOWN = ("x", "x1", "x2", "cx"), ("y", "y1", "y2", "cy")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Box:
    """A part of a drawing, in pixels."""

    left: float
    top: float
    width: float
    height: float


def text_width(text: str) -> float:
    """About how many pixels a line of `text` takes."""
    return _LETTER * sum(
        2 if unicodedata.east_asian_width(c) in "WF" else 1 + 0.4 * c.isupper() for c in text
    )


class Drawing:
    """A figure with this `title`, whose marks take their looks from the `classes` around them.

    Attributes:
        top: How far down it has been filled.
    """

    def __init__(self, title: str, classes: str = "") -> None:
        self.top: float = MARGIN
        self._title, self._right = title, 0.0
        self._marks = Element("g", {"class": f"drawing {classes}".strip()})

    def add(self, tag: str, classes: str = "", **attributes: object) -> Element:
        """A new mark with this `tag`, `classes` and `attributes`."""
        values = {key: _shown(value) for key, value in attributes.items()}
        return SubElement(self._marks, tag, values | ({"class": classes} if classes else {}))

    def write(self, text: str, x: float, y: float, classes: str = "start") -> None:
        """Put `text` at `x`, centred on `y`. Its `classes` may anchor its "start" or "end"."""
        if text:
            self.add("text", f"label {classes}", x=x, y=y + 4.5).text = text
            share = 1 if "start" in classes else 0 if "end" in classes else 0.5
            self.reach(x + share * text_width(text))

    def reach(self, right: float) -> None:
        """Make the figure wide enough for something that ends at `right`."""
        self._right = max(self._right, right)

    def place(self, plot: Element, box: Box) -> None:
        """Copy the page's `plot`, which is drawn in percentages, into a `box`."""
        self.reach(box.left + box.width + MARGIN)
        self._marks.append(_copied(plot, box, percentages=False))

    def to_svg(self, name: str, style: str) -> str:
        """The text of the file of this `name`, with the page's `style`."""
        width, height = _shown(self._right + MARGIN), _shown(self.top + MARGIN)
        size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
        root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size})
        SubElement(root, "title").text = self._title
        SubElement(root, "style").text = style
        SubElement(root, "rect", width=width, height=height, style="fill: #fff")
        root.append(self._marks)
        return signature(name) + _NOT_XML.sub("\ufffd", tostring(root, "unicode")) + "\n"


def signature(name: str) -> str:
    """How the figure of this `name` begins, so that a user's own file is never taken for it."""
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!-- CausalRFF wrote {name} -->\n'


def _copied(mark: Element, box: Box, percentages: bool) -> Element:
    """Drawing programs handle nested and stretched viewports badly, so those become groups."""
    is_box = mark.tag == "svg"
    percentages |= is_box and "viewbox" in mark.attrib
    copy = Element("g" if is_box else mark.tag)
    copy.text = mark.text if mark.tag == "text" else None

    def length(value: str, whole: float) -> float:
        relative = percentages or value.endswith("%")
        return float(value.removesuffix("%")) * (whole / 100 if relative else 1)

    for key, value in mark.attrib.items():
        if is_box and key != "class":
            continue
        if key in _ACROSS:
            value = _shown(box.left + length(value, box.width))
        elif key in _DOWN:
            value = _shown(box.top + length(value, box.height))
        elif key in ("width", "height"):
            value = _shown(length(value, getattr(box, key)))
        elif key == "points":
            value = " ".join(
                f"{box.left + length(x, box.width):.1f},{box.top + length(y, box.height):.1f}"
                for x, y in (point.split(",") for point in value.split())
            )
        copy.set(key, value)
    copy.extend(_copied(each, box, percentages) for each in mark)
    return copy


def _shown(value: object) -> str:
    return f"{round(value, 1):g}" if isinstance(value, float) else str(value)
