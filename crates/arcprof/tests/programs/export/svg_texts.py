"""Parses the SVG on standard input, and prints the text of its elements as a JSON list."""

import json
import sys
from xml.etree import ElementTree

elements = [(element.tag.split("}")[-1], element) for element in ElementTree.parse(sys.stdin.buffer).iter()]
assert not any(tag == "img" or "onerror" in element.attrib for tag, element in elements)
texts = [element.text.strip() for tag, element in elements if tag in ("text", "title") and element.text]
print(json.dumps(texts))
