"""The one place that tells a text's encoding: for configs, traces, CSV files and metadata."""

import codecs

GBK = "gb18030"
"""It includes GBK, in which Excel, WPS and editors save on a Chinese Windows."""

_ENCODINGS = ["utf_8", GBK, "utf_16", "utf_32"]
"""The library takes the last two only with their byte order mark."""
_UNMARKED_UTF_16 = ["utf_16_le", "utf_16_be"]
_MAY_BE_INSIDE_A_CHARACTER = bytes(range(ord("0"), 256))


def is_plain(raw: bytes) -> bool:
    """Whether it is ASCII, as nearly all input is, and so needs no decoding."""
    return raw.isascii() and not _is_unmarked_utf_16(raw)


def encoding_of(raw: bytes) -> str:
    """The name of the codec that decodes `raw`. UTF-8 if none of the supported ones does."""
    if is_plain(raw) or raw.startswith(codecs.BOM_UTF8):
        return "utf_8_sig"
    from charset_normalizer import from_bytes  # here, so that plain input does not wait for it

    fitting = from_bytes(
        raw,
        cp_isolation=_UNMARKED_UTF_16 if _is_unmarked_utf_16(raw) else _ENCODINGS,
        threshold=float("inf"),  # names and numbers need not look like prose
        preemptive_behaviour=False,
    )
    # Not `best()`: it reads the UTF-8 of `Duration(μs)` as GBK, in which it is valid too.
    found = [one.encoding for one in fitting]
    return "utf_8" if "utf_8" in found or not found else found[0]


def encoding_of_start(raw: bytes) -> str:
    """As `encoding_of`, for the start of a text, which may end in the middle of a character."""
    whole = raw.rstrip(_MAY_BE_INSIDE_A_CHARACTER)
    if 0 in whole:
        whole = whole[: len(whole) // 4 * 4]
    return encoding_of(raw if is_plain(whole) else whole)


def text_of_start(raw: bytes) -> str:
    """The start of a file as text, with U+FFFD for bytes that are not text."""
    return raw.decode(encoding_of_start(raw), "replace")


def _is_unmarked_utf_16(raw: bytes) -> bool:
    """Whether to offer the library UTF-16 with no mark. Else it takes damaged UTF-8 for that."""
    return raw[:2].count(0) == 1 and len(raw) > 1
