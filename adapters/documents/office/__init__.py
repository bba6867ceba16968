"""Converting Word, Excel and PowerPoint files to Markdown.

anydoc parses the file. Content that anydoc would drop or concatenate is first rewritten as plain
text in the file's XML.
"""

import anydoc

from ....core.errors import InvalidInput, LimitExceeded
from ..markup import resolve_markup
from ..text import Document, build_document
from . import docx, pptx, xlsx
from .package import Package

# Office keeps an encrypted file, like one in its old formats, in a compound file and not a zip.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_ENCRYPTED_STREAM = "EncryptedPackage".encode("utf-16-le")
_READERS = {"document": docx.read_docx, "workbook": xlsx.read_xlsx, "presentation": pptx.read_pptx}


def parse_office(data: bytes) -> Document:
    if data.startswith(_COMPOUND_FILE):
        if _ENCRYPTED_STREAM in data:
            raise InvalidInput("the file is encrypted. Save a copy without the password.")
        raise InvalidInput(
            "the file is in the legacy .doc format, or .xls or .ppt, which are not supported. Save "
            "it as DOCX, XLSX or PPTX."
        )
    package = Package(data)
    try:
        return build_document(resolve_markup(_READERS[package.kind](package)))
    except anydoc.ResourceLimitError:
        raise LimitExceeded(
            "the file has too many parts, or nests them too deeply, for the parser's resource "
            "limits. Split the file."
        ) from None
