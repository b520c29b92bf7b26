"""Inputs in object storage.

A URL is held as a `Path`, which folds `s3://bucket/key` to `s3:/bucket/key`. Every local input is
made absolute when the config is read, so the two cannot be taken for each other.
"""

import os
import re
from pathlib import Path

from pipeline.errors import ConfigError

_S3 = "s3:"
_SCHEME = re.compile(r"(s3|s3a|obs|oss|gs|https?):(?:/+|\Z)", re.IGNORECASE)
_BUCKET = re.compile(r"[\w.-]{1,255}", re.ASCII)
_QUERY = re.compile(r"\?[\w-]+=")


def is_url(path: Path) -> bool:
    return path.parts[:1] == (_S3,)


def as_given(path: str | Path) -> str:
    """A path as text, with both slashes if it is a URL."""
    text = os.fspath(path)
    return f"{_S3}//{text[len(_S3) + 1 :]}" if isinstance(path, Path) and is_url(path) else text


def looks_like_url(text: str, folder: Path) -> bool:
    """Whether it begins as a URL does. A path that exists in `folder` is taken literally."""
    return bool(_SCHEME.match(text)) and not os.path.lexists(folder / text)


def refuse_url(text: str, folder: Path, place: str) -> None:
    """For a path that is no input."""
    if looks_like_url(text, folder):
        raise ConfigError(
            f"{place}: only the input can be in object storage. Give a path on a file system, "
            "and upload the results afterwards."
        )


def input_url(text: str, place: str) -> Path:
    """Check a URL. No message repeats it, since it may hold a secret."""
    scheme = _SCHEME.match(text)
    assert scheme is not None
    if scheme[1].lower() != "s3":
        raise ConfigError(
            f"{place}: {scheme[1]}:// is not read. For object storage, Huawei's OBS included, "
            "write s3://BUCKET/KEY and set AWS_ENDPOINT_URL to the service's address."
        )
    rest = text[scheme.end() :]
    bucket = rest.partition("/")[0]
    if ":" in bucket or "@" in bucket or _QUERY.search(rest):
        raise ConfigError(
            f"{place}: an s3:// URL may hold no credentials, port or query, since it is written to "
            "the manifest and the logs. Write s3://BUCKET/KEY, and set AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL, or AWS_PROFILE."
        )
    if not _BUCKET.fullmatch(bucket) or not bucket.strip(".") or ".." in rest.split("/"):
        raise ConfigError(
            f"{place}: write a URL as s3://BUCKET/KEY, with the bucket's whole name and no '..'."
        )
    return Path(_S3, rest)
