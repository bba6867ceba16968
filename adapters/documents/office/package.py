"""An Office Open XML package: a zip of XML parts that are linked by relationships."""

import posixpath
from io import BytesIO
from urllib.parse import unquote
from zipfile import ZipFile

import anydoc
from lxml import etree
from lxml.etree import _Element as Element

from ....core.errors import LimitExceeded
from ..limits import MAX_UNCOMPRESSED_BYTES, format_mebibytes
from ..markup import mark_subscript, mark_superscript

SCRIPT_MARKERS = {"superscript": mark_superscript, "subscript": mark_subscript}
_PARSER = etree.XMLParser(resolve_entities=False)


class Package:
    """An open package. `convert_package` includes changes made to the elements of parsed parts."""

    def __init__(self, data: bytes) -> None:
        self._zip = ZipFile(BytesIO(data))
        if sum(part.file_size for part in self._zip.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise LimitExceeded(
                f"the file decompresses to more than {format_mebibytes(MAX_UNCOMPRESSED_BYTES)}. "
                "Split the file."
            )
        self._names = {name.lower(): name for name in self._zip.namelist()}
        self._parsed: dict[str, Element] = {}
        self.main_part = next(
            iter(self.find_related_parts("", "officeDocument").values()), "word/document.xml"
        )
        self.kind = get_local_name(self.parse_part(self.main_part))

    def read_part(self, part: str) -> bytes:
        return self._zip.read(self._names[part])

    def parse_part(self, part: str) -> Element:
        if part not in self._parsed:
            try:
                self._parsed[part] = etree.fromstring(self.read_part(part), _PARSER)
            except etree.XMLSyntaxError as error:
                if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
                    raise MemoryError from None
                raise
        return self._parsed[part]

    def find_related_parts(self, part: str, *kinds: str) -> dict[str, str]:
        """Return the parts of types `kinds` that `part` refers to, keyed by relationship id."""
        directory, name = posixpath.split(part)
        relationships_part = posixpath.join(directory, "_rels", f"{name}.rels")
        targets: dict[str, str] = {}
        for relationship in (
            self.parse_part(relationships_part) if relationships_part in self._names else ()
        ):
            target = posixpath.join("/", directory, unquote(relationship.get("Target", "")))
            target = posixpath.normpath(target).lstrip("/").lower()
            if relationship.get("Type", "").rpartition("/")[2] in kinds and target in self._names:
                targets[relationship.get("Id", "")] = target
        return targets

    def parse_related_parts(self, part: str, *kinds: str) -> list[Element]:
        return [self.parse_part(name) for name in self.find_related_parts(part, *kinds).values()]

    def convert_package(self, file_format: anydoc.Format) -> anydoc.Document:
        file = BytesIO()
        with ZipFile(file, "w") as copy:
            for part, name in self._names.items():
                tree = self._parsed.pop(part, None)
                is_parsed = tree is not None
                copy.writestr(name, etree.tostring(tree) if is_parsed else self.read_part(part))
        return anydoc.to_document(file.getvalue(), file_format)


def get_local_name(element: Element) -> str:
    """Return the tag without its namespace, which differs between strict and transitional files."""
    return str(element.tag).rpartition("}")[2]


def get_attribute(element: Element | None, name: str) -> str:
    """Return the value of the attribute `name` in any namespace, or ""."""
    attributes = element.items() if element is not None else ()
    return next((value for key, value in attributes if key.endswith(f"}}{name}")), "")


def append_child(parent: Element, name: str, text: str | None = None, **attributes: str) -> Element:
    """Append and return an element in the namespace of `parent`."""
    element = etree.SubElement(parent, str(parent.tag).removesuffix(get_local_name(parent)) + name)
    element.text = text
    element.attrib.update(attributes)
    return element


def extract_element_text(element: Element) -> str:
    """Return the text of `element`, with a space between paragraphs."""
    nodes = element.iter("{*}p", "{*}t", "{*}tab", "{*}br")
    return "".join(
        node.text or "" if get_local_name(node) == "t" else " " for node in nodes
    ).strip()


def remove_element(element: Element) -> None:
    if (parent := element.getparent()) is not None:
        parent.remove(element)
