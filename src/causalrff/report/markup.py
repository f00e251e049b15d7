"""A page of the report, read back as a tree."""

from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement

_VOID = ("br", "meta")


def parse(page: str) -> Element:
    """The elements of an HTML `page`, with their attributes' names in lower case."""
    return _Tree(page).root


class _Tree(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.root = Element("page")
        self._open = [self.root]
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = SubElement(self._open[-1], tag, {key: value or "" for key, value in attrs})
        if tag in _VOID:
            element.text = " "
        else:
            self._open.append(element)

    def handle_endtag(self, tag: str) -> None:
        if self._open[-1].tag == tag:
            self._open.pop()

    def handle_data(self, data: str) -> None:
        if len(parent := self._open[-1]):
            parent[-1].tail = (parent[-1].tail or "") + data
        else:
            parent.text = (parent.text or "") + data


def words(element: Element) -> str:
    """The text of an `element`, apart from that of any plot."""

    def text(each: Element) -> str:
        inner = "".join(text(child) + (child.tail or "") for child in each)
        return "" if each.tag == "svg" else (each.text or "") + inner

    return " ".join(text(element).split())


def has_class(element: Element, kind: str) -> bool:
    """Whether an `element` has the class `kind`."""
    return kind in element.get("class", "").split()
