"""English month names, and dates in the format that summaries and recall use."""

from collections.abc import Sequence
from datetime import date

MONTHS: Sequence[str] = """January February March April May June July August September October
November December""".split()  # noqa: SIM905


def format_date(day: date) -> str:
    """Return `day` as in "2 March 2026", whatever the locale."""
    return f"{day.day} {MONTHS[day.month - 1]} {day.year}"
