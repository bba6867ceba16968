"""Fetching each kind of live block, from a browser link to its text."""

import subprocess
import sys

import pytest
from support.documents import SCANNED_PAGE, make_docx, make_pdf, make_pptx, make_xlsx
from support.source_servers import TOKEN
from support.source_servers import fetcher as fetcher
from support.source_servers import fetcher_factory as fetcher_factory
from support.source_servers import server as server
from threadfold.adapters.sources import Page, Sources, github
from threadfold.core.errors import InvalidInput, SourceFailed

FILES = {
    "README.md": "# Shop\r\n",
    "src/app.py": "print('hi')\n",
    "src/my page.html": "<p>Hi</p>",
    "src-old/app.py": "old",
    "logo.png": b"\x89PNG\0\0\0",
    "uv.lock": "generated",
}


def test_importing_and_constructing_sources_loads_no_heavy_library():
    program = (
        "import sys, threadfold.adapters.documents, threadfold.adapters.sources as s; s.Sources();"
        "print({'httpx', 'google.auth', 'msal', 'pypdfium2', 'anydoc', 'bs4'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_a_web_page_has_its_title_and_the_charset_of_its_header(server, fetcher):
    html = "<title>\n Menu\n du café</title><h1>Thé</h1>".encode("cp1252")
    link = server.add_page("/menu.php", html, "text/html; charset=windows-1252")
    assert fetcher("URL", f" {link}?day=2#top\n") == Page("Menu du café", "# Thé")
    assert server.requests[0].query == {"day": "2"}


def test_a_page_is_parsed_again_only_when_it_has_changed(server, fetcher, monkeypatch):
    link = server.add_page("/price", "<p>Tea is 4", "text/html")
    assert fetcher("URL", link).text == "Tea is 4"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", "/no/parser/can/start")
        assert fetcher("URL", link).text == "Tea is 4"
    server.add_page("/price", "<p>Tea is 5", "text/html")
    assert fetcher("URL", link).text == "Tea is 5"


def test_a_url_block_can_fetch_a_document(server, fetcher):
    link = server.add_page("/papers/1706.037", make_pdf("Attention"), "application/octet-stream")
    assert fetcher("URL", link) == Page("1706.037", "Attention")
    with pytest.raises(SourceFailed, match="is scanned"):
        fetcher("URL", server.add_page("/scan", make_pdf(SCANNED_PAGE), "application/pdf"))


@pytest.mark.parametrize("ending", ["", "/", ".git", "?tab=readme-ov-file#shop", "/tree/main"])
def test_a_repository_is_converted_to_its_text_files_with_their_paths(server, fetcher, ending):
    assert fetcher("REPOSITORY", server.add_repository("acme/shop.js", FILES) + ending) == Page(
        "acme/shop.js",
        "==> README.md <==\n# Shop\n\n==> logo.png (left out) <==\n\n"
        "==> src-old/app.py <==\nold\n\n==> src/app.py <==\nprint('hi')\n\n"
        "==> src/my page.html <==\n<p>Hi</p>\n\n==> uv.lock (left out) <==",
    )


def test_a_ref_can_contain_slashes(server, fetcher):
    server.add_repository("acme/shop", FILES)
    link = server.add_repository("acme/shop", FILES | {"src/app.py": "new"}, ref="fix/cart/2")
    assert fetcher("REPOSITORY", f"{link}/tree/fix/cart/2/src") == Page(
        "acme/shop/src", "==> src/app.py <==\nnew\n\n==> src/my page.html <==\n<p>Hi</p>"
    )
    assert fetcher("REPOSITORY", f"{link}/blob/fix/cart/2/src/app.py#L1").text == "new"
    assert fetcher("REPOSITORY", "github.com/acme/shop/blob/main/src/my%20page.html") == Page(
        "acme/shop/src/my page.html", "<p>Hi</p>"
    )


def test_a_missing_ref_or_path_is_reported(server, fetcher):
    link = server.add_repository("acme/shop", FILES)
    with pytest.raises(SourceFailed, match="No branch, tag or commit"):
        fetcher("REPOSITORY", f"{link}/tree/gone/src")
    with pytest.raises(SourceFailed, match="no files at /lib"):
        fetcher("REPOSITORY", f"{link}/tree/main/lib")


def test_a_private_repository_needs_the_credential(server, fetcher):
    link = server.add_repository("acme/shop", {"a.txt": "A"}, private=True)
    assert fetcher("REPOSITORY", link, TOKEN).text == "==> a.txt <==\nA"
    with pytest.raises(SourceFailed, match="threadfold credential set GROUP REPOSITORY"):
        fetcher("REPOSITORY", link)


def test_a_repository_over_its_limits_is_refused(server, fetcher, monkeypatch):
    link = server.add_repository("acme/big", {f"{n}/a.txt": "a" * 250_000 for n in range(9)})
    with pytest.raises(SourceFailed, match=r"2,000,000 characters.*smaller directory"):
        fetcher("REPOSITORY", link)
    assert fetcher("REPOSITORY", f"{link}/tree/main/3").text.endswith("a" * 250_000)
    monkeypatch.setattr(github, "MAX_ARCHIVE_BYTES", 100)
    with pytest.raises(SourceFailed, match=r"ZIP archive of acme/big is larger than"):
        fetcher("REPOSITORY", link)


@pytest.mark.parametrize(
    "link",
    [
        "https://app.hubspot.com/contacts/42/record/0-3/7",
        "https://app-eu1.hubspot.com/contacts/42/record/0-3/7/view/1?eschref=x",
        "https://app.hubspot.com/contacts/42/deal/7/",
    ],
)
def test_a_hubspot_record_lists_its_nonempty_properties_by_label(server, fetcher, link):
    definitions = [
        {"name": "dealname", "label": "Deal Name"},
        {"name": "stage", "label": "Stage", "options": [{"value": "cw", "label": "Closed won"}]},
        {"name": "internal", "hidden": True},
    ]
    values = {"dealname": "Roof", "amount": "900", "stage": "cw", "note": None, "internal": "1"}
    server.add_hubspot_record(7, values, type_id="0-3", described=definitions)
    assert fetcher("HUBSPOT", link, TOKEN) == Page(
        "Roof", "Amount: 900\nDeal Name: Roof\nStage: Closed won"
    )


def test_a_hubspot_record_must_exist_in_the_links_own_account(server, fetcher):
    link = server.add_hubspot_record(7, {"firstname": "Ana", "lastname": "Lima"}, account="42")
    assert fetcher("HUBSPOT", link, TOKEN).title == "Ana Lima"
    for other in (link + "1", link.replace("/42/", "/43/")):
        with pytest.raises(SourceFailed, match=r"record \d+ of object type .* was not found"):
            fetcher("HUBSPOT", other, TOKEN)


def test_a_sharepoint_file_is_downloaded_and_old_formats_are_converted(server, fetcher):
    link = server.add_sharepoint_file("Plan.docx", make_docx("Ship in May"))
    assert fetcher("SHAREPOINT", link, TOKEN) == Page("Plan.docx", "Ship in May")
    link = server.add_sharepoint_file("Pitch.pptx", make_pptx("Why"))
    assert fetcher("SHAREPOINT", link, TOKEN) == Page("Pitch.pptx", "# Slide 1\n\nWhy")
    for name, size in (("Old.PPT", 2), ("Large.pptx", 21 << 20)):
        link = server.add_sharepoint_file(name, b"PK", as_pdf=make_pdf("Slide one"), size=size)
        assert fetcher("SHAREPOINT", link, TOKEN) == Page(name, "Slide one")
    assert server.requests[-2].query == {"format": "pdf"}
    with pytest.raises(InvalidInput, match="directory"):
        fetcher("SHAREPOINT", server.add_sharepoint_file("Team", None), TOKEN)


@pytest.mark.parametrize(
    "link",
    [
        "https://docs.google.com/document/d/1a_B-c/edit?tab=t.0#heading=h.1",
        "https://docs.google.com/document/u/1/d/1a_B-c",
        "https://drive.google.com/file/d/1a_B-c/view?usp=drive_link",
        "https://drive.google.com/open?id=1a_B-c",
    ],
)
def test_a_google_doc_is_converted_to_markdown_without_images(server, fetcher, link):
    server.add_drive_file(
        "1a_B-c", "Plan.docx", "# Plan\n\n[image1]: <data:image/png;base64,AAAA>\n"
    )
    assert fetcher("GOOGLE_DRIVE", link, TOKEN) == Page("Plan.docx", "# Plan")
    assert server.requests[-1].query == {"mimeType": "text/markdown"}


@pytest.mark.parametrize(
    ("media_type", "content", "text"),
    [
        ("vnd.google-apps.spreadsheet", make_xlsx(Q3={"A1": 1}), "## Q3\n\n| 1 |\n| --- |"),
        ("vnd.google-apps.presentation", "\ufeffSlide", "Slide"),
        ("vnd.openxmlformats-officedocument.wordprocessingml.document", make_docx("Hi"), "Hi"),
    ],
    ids=["sheet", "slides", "stored file"],
)
def test_other_drive_files_are_fetched_with_their_resource_key(
    server, fetcher, media_type, content, text
):
    link = server.add_drive_file("id", "Q3", content, f"application/{media_type}")
    assert fetcher("GOOGLE_DRIVE", f"{link}&resourcekey=0-k", TOKEN) == Page("Q3", text)
    assert {request.headers["X-Goog-Drive-Resource-Keys"] for request in server.requests} == {
        "id/0-k"
    }


def test_drive_export_errors_are_reported(server, fetcher):
    link = server.add_drive_file("form", "Poll", "", "application/vnd.google-apps.form")
    with pytest.raises(SourceFailed, match="Google form, which cannot be exported"):
        fetcher("GOOGLE_DRIVE", link, TOKEN)
    too_large = {"error": {"errors": [{"reason": "exportSizeLimitExceeded"}]}}
    server.inject_failure("/drive/files/big/export", 403, body=too_large)
    with pytest.raises(SourceFailed, match="at most 10 MB"):
        fetcher("GOOGLE_DRIVE", server.add_drive_file("big", "Book", ""), TOKEN)


@pytest.mark.parametrize(
    ("kind", "link"),
    [
        ("URL", ""),
        ("URL", "not a link."),
        ("URL", "ftp://localhost/a"),
        ("URL", "http://localhost:99999/"),
        ("URL", "http://user:secret@localhost/"),
        ("URL", "http://localhost/a\r\nHeader: 1"),
        pytest.param("URL", "http://localhost/" + "a" * 5000, id="long"),
        ("TEXT", "http://localhost/"),
        ("REPOSITORY", "https://github.com/acme"),
        ("REPOSITORY", "https://github.com/acme/shop/pull/3"),
        ("REPOSITORY", "https://github.com/acme/shop/blob/main/%2e%2e/%2e%2e/other"),
        ("REPOSITORY", "https://code.example/acme/shop"),
        ("HUBSPOT", "https://app.hubspot.com/contacts/42/objects/0-1/views/all/list"),
        ("HUBSPOT", "https://crm.example/contacts/42/record/0-1/7"),
        ("SHAREPOINT", "https://files.example/:w:/s/team/abc"),
        ("GOOGLE_DRIVE", "https://drive.google.com/drive/folders/abc"),
        ("GOOGLE_DRIVE", "https://docs.google.com/document/d/e/2PACX/pub"),
        ("GOOGLE_DRIVE", "https://drive.google.com/open?id=../about"),
    ],
)
def test_a_malformed_link_is_rejected_before_any_request(server, fetcher, kind, link):
    with pytest.raises(InvalidInput):
        fetcher(kind, link)
    assert server.requests == []


def test_a_malformed_response_is_a_source_failure(server, fetcher):
    link = server.add_drive_file("id", "Plan", "Text")
    for body in ("<html>Sign in</html>", [], {}, {"name": 1, "mimeType": None}):
        server.inject_failure("/drive", 200, body=body)
        with pytest.raises(SourceFailed, match="not in the form"):
            fetcher("GOOGLE_DRIVE", link, TOKEN)


@pytest.mark.parametrize("endpoints", [{"GITLAB": "http://localhost"}, {"HUBSPOT": "localhost"}])
def test_an_invalid_endpoint_is_rejected_at_construction(endpoints):
    with pytest.raises(InvalidInput, match="endpoint"):
        Sources(endpoints=endpoints)
