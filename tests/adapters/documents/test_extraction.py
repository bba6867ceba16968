import asyncio
import random
import sys

import psutil
import pytest
from support.documents import SCANNED_PAGE, make_docx, make_pdf, make_zip
from threadfold.adapters import child_main
from threadfold.adapters.documents import extract_text, isolation
from threadfold.adapters.documents.limits import (
    MAX_FILE_BYTES,
    MAX_TEXT_CHARACTERS,
    MAX_UNCOMPRESSED_BYTES,
)
from threadfold.core.errors import InvalidInput, LimitExceeded

NOTES = "# Café\n\nZoë owes €5 – 你好"
COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


def extract_file(name, data):
    return asyncio.run(extract_text(name, data))


def test_a_pdf_is_extracted_by_page_with_placeholders_for_scanned_pages():
    text = extract_file("Report.PDF", make_pdf("Café costs €5", SCANNED_PAGE, "", "The end"))
    assert text == "Café costs €5\n\n[Page 2 is an image, and was not read.]\n\nThe end"


def test_a_pdf_that_opens_without_a_password_is_read_regardless_of_its_file_name():
    assert extract_file("download", make_pdf("No printing", password="")) == "No printing"


def test_a_docx_keeps_its_headings_and_tables():
    file = make_docx("Set max_size <now>", heading="Plan", table=[["Item", "Cost"], ["Tea", "4"]])
    assert extract_file("plan.docx", file) == (
        "# Plan\n\nSet max_size <now>\n\n| Item | Cost |\n| --- | --- |\n| Tea | 4 |"
    )


def test_html_extraction_keeps_only_visible_content():
    page = """<!doctype html><head><title>Tab</title><style>p {}</style></head><nav>Menu</nav>
        <h1>News</h1><script>run()</script><!-- draft --><p hidden>Later</p>
        <p>Tea &amp; <a href="/cake">cake</a> <img alt="photo" src="data:image/png;base64,AA">"""
    assert extract_file("page.HTM", page.encode()) == "# News\n\nTea & [cake](/cake) photo"


def test_html_may_omit_optional_end_tags():
    page = b"<ul><li>a<li>b</ul><table><tr><td>1<td>2<tr><td>3<td>4</table>"
    assert extract_file("a.html", page) == "- a\n- b\n\n| 1 | 2 |\n| --- | --- |\n| 3 | 4 |"


def test_html_is_read_in_the_encoding_that_it_declares_as_a_browser_would():
    page = '<meta charset="iso-8859-1"><p>“Café” €5</p>'
    assert extract_file("page.html", page.encode("cp1252")) == "“Café” €5"


@pytest.mark.parametrize("name", ["notes.md", "NOTES.TXT", "notes.csv", "notes.py", "README"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_normalized_for_any_unicode_encoding_and_line_ending(name, encoding, line_end):
    saved = f"\ufeff\n{NOTES}\n\n".replace("\n", line_end).encode(encoding)
    assert extract_file(name, saved) == extract_file("notes.md", NOTES.encode()) == NOTES


def test_a_nul_character_is_replaced():
    assert extract_file("a.txt", b"a\0bc") == "a\ufffdbc"


UNREADABLE = {
    "line 2 is not valid UTF-8.*Windows code page": ("a.csv", "name\nZoë\n".encode("cp1252")),
    "line 1 is not valid UTF-8": ("a.html", "<p>Zoë</p>".encode("cp1252")),
    "UTF-16 with no byte-order mark": ("a.txt", "hello".encode("utf-16-le")),
    "file is empty": ("a.pdf", b""),
    "extracted text is empty": ("a.txt", b"\xef\xbb\xbf \r\n"),
    "text is empty": ("blank.pdf", make_pdf("")),
    "no text without JavaScript": ("a.html", b"<div></div><script>draw()</script>"),
    "is scanned": ("a.pdf", make_pdf(SCANNED_PAGE, SCANNED_PAGE)),
    "is encrypted": ("a.pdf", make_pdf("Secret", password="open")),
    "is encrypted. Save": ("a.docx", COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le")),
    "legacy .doc format": ("a.docx", COMPOUND_FILE),
    "corrupt, or is not in PDF": ("a.pdf", make_pdf("Cut short")[:200]),
    "corrupt, or is not in DOCX": ("a.docx", make_zip({"other.txt": "x"})),
    "corrupt, or is not in XLSX": ("a.XLSX", make_zip({"xl/workbook.xml": "x"})),
    ".xls files are not supported": ("a.xls", COMPOUND_FILE),
    ".rtf files are not supported": ("a.rtf", rb"{\rtf1 Hello}"),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_an_unreadable_file_gets_an_error_that_names_it_and_the_cause(cause):
    name, data = UNREADABLE[cause]
    with pytest.raises(InvalidInput, match=f'"{name}".*{cause}'):
        extract_file(name, data)


def test_arbitrary_bytes_yield_storable_text_or_an_expected_error():
    generator = random.Random(5)
    pieces = [b"\xff\xfe", b"\xef\xbb\xbf", b"\0", b"\r", b"\n", b"a", b"\xd8", "é".encode()]
    for _ in range(300):
        try:
            text = extract_file(
                "a.txt", b"".join(generator.choices(pieces, k=generator.randint(1, 5)))
            )
        except InvalidInput as error:
            assert '"a.txt"' in str(error)
        else:
            assert text.encode().strip()
            assert not {"\0", "\r"} & set(text)


def test_files_over_a_size_limit_are_rejected():
    assert len(extract_file("a.txt", b"a" * MAX_TEXT_CHARACTERS)) == MAX_TEXT_CHARACTERS
    with pytest.raises(LimitExceeded, match="2,000,000 characters"):
        extract_file("a.txt", b"a" * (MAX_TEXT_CHARACTERS + 1))
    with pytest.raises(LimitExceeded, match="2,000,000 characters"):
        extract_file("a.html", b"a" * (MAX_TEXT_CHARACTERS + 1))
    with pytest.raises(LimitExceeded, match="20 MiB"):
        extract_file("a.pdf", bytes(MAX_FILE_BYTES + 1))
    with pytest.raises(LimitExceeded, match="decompresses to more than 100 MiB"):
        extract_file("a.docx", make_zip({"word/document.xml": bytes(MAX_UNCOMPRESSED_BYTES + 1)}))
    with pytest.raises(LimitExceeded, match="nested too deeply"):
        extract_file("a.html", b"<div>" * 2000 + b"deep")


@pytest.mark.skipif(sys.platform == "win32", reason="Finds the child by its command line.")
def test_a_parser_is_killed_at_the_timeout(monkeypatch):
    monkeypatch.setattr(isolation, "PARSER_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(LimitExceeded, match="parsing timed out"):
        extract_file("a.html", b"<p>word</p>" * 1_000_000)
    running = [child for child in psutil.Process().children() if child.status() != "zombie"]
    assert not [child for child in running if child_main.__name__ in child.cmdline()]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the memory limit.")
def test_a_parser_is_stopped_at_the_memory_limit(monkeypatch):
    monkeypatch.setattr(isolation, "PARSER_MEMORY_BYTES", 100 << 20)
    assert extract_file("a.docx", make_docx("Small")) == "Small"
    with pytest.raises(LimitExceeded, match="100 MiB of memory"):
        extract_file("a.docx", make_zip({"word/document.xml": f"<a>{'<b/>' * 2_000_000}</a>"}))


def test_waiting_for_a_parser_times_out_and_plain_text_needs_no_parser(monkeypatch):
    monkeypatch.setattr(isolation, "MAX_CONCURRENT_PARSERS", 0)
    monkeypatch.setattr(isolation, "QUEUE_TIMEOUT_SECONDS", 0.05)
    with pytest.raises(LimitExceeded, match="too many documents"):
        extract_file("a.html", b"<p>Hello</p>")
    assert extract_file("a.txt", b"Hello") == "Hello"


def test_html_keeps_adjacent_numbers_separate_and_ignores_a_wrong_utf_16_declaration():
    page = '<meta charset="utf-16">€10<sup>6</sup> by the 1<sup>st</sup>: <option>10<option>20'
    assert extract_file("saved.html", page.encode()) == "€10^6 by the 1st: 10 20"


def test_a_word_document_with_no_suffix_is_read():
    assert extract_file("download", make_docx("Hello")) == "Hello"
