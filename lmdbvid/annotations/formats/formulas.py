"""Keeping a spreadsheet from running the text of a CSV cell as a formula."""

from __future__ import annotations

import re

# Text that looks escaped already is escaped again, so that every text comes back as it was.
_LIKE_A_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n])")


def escape_formula(text: str) -> str:
    return f"'{text}" if _LIKE_A_FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _LIKE_A_FORMULA.match(cell, 1) else cell
