"""Static checks of the console's files, which need no browser."""

import re
from pathlib import Path

import threadfold.web

WEB = Path(threadfold.web.__file__).parent


def list_console_files(pattern):
    """List the files matching `pattern`, except the standalone GraphiQL and invalid-link pages."""
    paths = (path.relative_to(WEB) for path in WEB.glob(pattern))
    return [path for path in paths if {"graphiql", "refused.html"}.isdisjoint(path.parts)]


def read_console_files(pattern):
    return "\n".join(
        (WEB / path).read_text(encoding="utf-8") for path in list_console_files(pattern)
    )


def test_index_page_preloads_every_console_file():
    referenced = set(re.findall(r'"/static/([^"]+)"', read_console_files("index.html")))
    files = {
        path.as_posix()
        for path in list_console_files("**/*")
        if path.suffix in {".js", ".css", ".html", ".svg"}
    }
    assert referenced == files - {"index.html"}


def test_templates_use_only_defined_locale_keys():
    keys = set(re.findall(r'^  "([\w.]+)":', read_console_files("locales/en.js"), re.MULTILINE))
    used_keys = set(re.findall(r'data-t(?:-\w+)?="([^"]+)"', read_console_files("*/*.html")))
    assert used_keys
    assert used_keys <= keys


def test_templates_contain_no_literal_text_except_names_and_commands():
    words = {text.strip() for text in re.findall(r">([^<>]+)<", read_console_files("*/*.html"))}
    assert words - {""} == {"Threadfold", "GraphiQL", "uv run threadfold key create default"}
