"""Writing users' text to a CSV file that somebody will open in a spreadsheet."""

import re

# Both Python and polars read these patterns.
FORMULA = r"^(?:\s*[=+\-@＝＋－＠]|[\t\r\n])"
SIGNED_NUMBER = r"^ *[+-](?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)? *$"


def keep_as_text(cell: str) -> str:
    """`cell`, behind an apostrophe if a spreadsheet would otherwise run it as a formula."""
    runs = re.match(FORMULA, cell) and not re.match(SIGNED_NUMBER, cell)
    return f"'{cell}" if runs else cell
