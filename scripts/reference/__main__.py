"""Writes docs/reference.md and docs/tables.md, and adds what is new to the promised list."""

from scripts.reference.pages import PAGES, ROOT
from scripts.reference.promises import PROMISED, promised, surface

for name, page in PAGES.items():
    (ROOT / name).write_text(page(), encoding="utf-8")
# Nothing is ever dropped here: a line that no longer holds has to fail its test.
PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())), "utf-8")
