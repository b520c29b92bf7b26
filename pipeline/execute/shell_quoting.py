"""Writes a command so that bash reads back the same words."""

import os
import shlex
from collections.abc import Iterable


def command_line(words: Iterable[str | os.PathLike[str]]) -> str:
    """Return the words as one line for bash, with control characters escaped."""
    return " ".join(_quoted(os.fspath(word)) for word in words)


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    spelled = (
        one
        if one.isprintable() and one not in "'\\"
        else "".join(f"\\x{byte:02x}" for byte in os.fsencode(one))
        for one in word
    )
    return f"$'{''.join(spelled)}'"
