"""Read a page as its reader would, pictures included."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


def svg_of(address):
    return base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")).decode()


class Page(HTMLParser):
    """`text` is the page's own, and `everything` adds its markup and its pictures' text."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.headings, self.text = [], [], [], ""
        self.feed(html)
        self.pictures = [svg_of(link) for link in self.addresses if link.startswith("data:")]
        words = (" ".join(ElementTree.fromstring(svg).itertext()) for svg in self.pictures)
        for link in self.addresses:
            html = html.replace(link, "")
        self.everything = " ".join([html, *words])

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        if self.tags[-1:] == ["h2"] and data.strip():
            self.headings.append(data)
