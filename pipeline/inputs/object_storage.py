"""Lists and reads objects through s3fs, which finds the endpoint and the credentials itself.

Failures are worded here. The libraries' and the server's own texts may quote credentials.
"""

import errno
import io
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from pipeline.errors import ConfigError
from pipeline.profile import Entry
from pipeline.urls import as_given

PIECE_BYTES = 4 << 20
"""The most that one request asks for, and so the most that a dropped connection loses."""
READ_ATTEMPTS = 4
MAX_OBJECTS = 1_000_000

_OBS_HOST = re.compile(r"obs\..+\.(?:myhuaweicloud\.(?:com|eu)|huaweicloud\.com)")
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
_VIRTUAL = "it takes the bucket only in the host name. Set addressing_style in ~/.aws/config"
_MEANINGS = {
    "AccessDenied": (errno.EACCES, "access is denied. Check what these credentials may read"),
    "403": (errno.EACCES, "access is denied. Check what these credentials may read"),
    "InvalidAccessKeyId": (errno.EACCES, f"it does not know the access key. {_CREDENTIALS}"),
    "SignatureDoesNotMatch": (errno.EACCES, f"the secret key is wrong. {_CREDENTIALS}"),
    "ExpiredToken": (errno.EACCES, "the credentials have expired. Renew them"),
    "RequestTimeTooSkewed": (errno.EACCES, "this machine's clock is wrong. Set it"),
    "InvalidObjectState": (errno.EACCES, "the object is in cold storage. Restore it"),
    "NoSuchBucket": (errno.ENOENT, "there is no such bucket. Check its name and AWS_ENDPOINT_URL"),
    "NoSuchKey": (errno.ENOENT, "the object is gone. Run again"),
    "PreconditionFailed": (errno.ESTALE, "it has changed. Run again when the upload has ended"),
    "VirtualHostDomainRequired": (errno.EIO, _VIRTUAL),
    "SecondLevelDomainForbidden": (errno.EIO, _VIRTUAL),
}
"""The error number and the explanation, by the server's error code."""


def needs_bucket_in_host(endpoint: str) -> bool:
    """OBS refuses a bucket in the path, where botocore puts it for any endpoint but Amazon's."""
    return bool(_OBS_HOST.fullmatch(urlsplit(endpoint).hostname or ""))


class Bucket:
    """Its methods raise only OSError, whose `strerror` gives the cause and what to do."""

    def __init__(self, url: Path) -> None:
        """`url` is any URL in the bucket. Raises ConfigError if the extra is not installed."""
        self.url, self._name = Path(*url.parts[:2]), url.parts[1]
        self._endpoint = "the endpoint"
        try:
            import apsw  # noqa: F401  (finders need it, to look into databases)
            import s3fs  # noqa: F401
        except ImportError as error:
            raise ConfigError(
                f"{as_given(url)}: object storage needs the package {error.name}, which comes with "
                "npuflow's extra s3. In a clone, repeat the command with which you installed "
                'npuflow, with the extra, as in: pip install ".[s3]"'
            ) from None
        settings = sorted(one for one in os.environ.items() if one[0].startswith("AWS_"))
        with self._asking():
            self._storage = _connected(tuple(settings))
            self._endpoint = urlsplit(self._storage.s3.meta.endpoint_url).netloc.rpartition("@")[2]

    def objects(self, prefix: str, one_level: bool = False) -> dict[str, Entry]:
        """The keys with a prefix. With `one_level`, a folder is one key that ends in a slash."""
        found: dict[str, Entry] = {}
        # The first version of the listing: OBS's parallel file systems lack the second.
        request = {"Bucket": self._name, "Prefix": prefix} | (
            {"Delimiter": "/"} if one_level else {}
        )
        while True:
            with self._asking():
                page = self._storage.call_s3("list_objects", **request)
            listed = {
                one["Key"]: Entry(one["Size"], _etag(one), one["Key"])
                for one in page.get("Contents", ())
            } | {one["Prefix"]: Entry(0, "") for one in page.get("CommonPrefixes", ())}
            found |= listed
            if len(found) > MAX_OBJECTS:
                cause = f"it has more than {MAX_OBJECTS:,} objects, the limit. Give a part of it"
                raise OSError(errno.E2BIG, cause)
            if not page.get("IsTruncated"):
                return found
            marker = page.get("NextMarker") or max(listed, default="")
            if marker in ("", request.get("Marker")):
                raise OSError(errno.EIO, f"{self._endpoint} does not go on with its listing")
            request["Marker"] = marker

    def entry(self, key: str) -> Entry:
        """One object, for credentials that may read it and may not list."""
        with self._asking():
            head = self._storage.call_s3("head_object", Bucket=self._name, Key=key)
        return Entry(head["ContentLength"], _etag(head), key)

    def matches(self, parts: tuple[str, ...], prefix: str = "") -> set[str]:
        """The keys and folders below `prefix` that a glob's parts match, as a shell's would."""
        if not parts:
            return {prefix.rstrip("/")}
        part, rest = parts[0], parts[1:]
        stem = re.split(r"[*?[]", part)[0]
        if stem == part and rest:
            return self.matches(rest, f"{prefix}{part}/")
        found = self.matches(rest, prefix) if part == "**" else set()
        for key in self.objects(prefix + stem, one_level=True):
            name = key[len(prefix) :].rstrip("/")
            is_hidden = name.startswith(".") and not part.startswith(".")
            if not name or is_hidden or not (name == part or fnmatchcase(name, part)):
                continue
            if key.endswith("/"):
                found |= self.matches(parts if part == "**" and rest else rest, key)
            elif not rest:
                found.add(key)
        return found

    def read(self, entry: Entry, start: int, stop: int) -> bytes:
        """A range of the object as it was listed. A read that is cut short is tried again."""
        from fsspec.asyn import sync

        request = {"Bucket": self._name, "Key": entry.key, "Range": f"bytes={start}-{stop - 1}"}
        for attempt in range(READ_ATTEMPTS):
            time.sleep(0.1 * attempt**2)
            with self._asking():
                answer = self._storage.call_s3("get_object", **request)
            body = answer["Body"]
            try:
                if entry.tag and _etag(answer) not in ("", entry.tag):
                    raise OSError(*_MEANINGS["PreconditionFailed"])
                if answer.get("ContentLength", stop - start) != stop - start:
                    raise OSError(errno.EIO, f"{self._endpoint} sends other bytes than asked for")
                if len(data := sync(self._storage.loop, _whole, body)) == stop - start:
                    return bytes(data)
            finally:
                self._storage.loop.call_soon_threadsafe(body.close)
        raise OSError(
            errno.ECONNRESET,
            f"the connection to {self._endpoint} was dropped {READ_ATTEMPTS} times. Run again",
        )

    def open(self, entry: Entry) -> IO[bytes]:
        return io.BufferedReader(_ObjectFile(self, entry), PIECE_BYTES)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001  (three libraries each have their own)
            raise _explained(error, self._endpoint) from None


def _etag(described: dict[str, Any]) -> str:
    return str(described.get("ETag", "")).removeprefix("W/").strip('"')


async def _whole(body: Any) -> bytes:
    """A response's bytes. None at all if the connection was dropped or has stalled."""
    from aiohttp import ClientError
    from botocore.exceptions import HTTPClientError, IncompleteReadError

    try:
        return bytes(await body.read())
    except (ClientError, HTTPClientError, IncompleteReadError, OSError):
        return b""


def _explained(error: BaseException, endpoint: str) -> OSError:
    from botocore import exceptions

    answered = error if isinstance(error, exceptions.ClientError) else error.__cause__
    if isinstance(answered, exceptions.ClientError):
        code = re.sub(r"\W", "", str(answered.response.get("Error", {}).get("Code")))[:60]
        unknown = errno.EIO, "check AWS_ENDPOINT_URL and AWS_DEFAULT_REGION, or run again later"
        number, meaning = _MEANINGS.get(code, unknown)
        return OSError(number, f"{endpoint} answered {code}: {meaning}")
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return OSError(errno.EACCES, f"no credentials were found. {_CREDENTIALS}")
    if isinstance(error, exceptions.ProfileNotFound):
        return OSError(errno.EACCES, "AWS_PROFILE names a profile that is not in ~/.aws")
    if isinstance(error, exceptions.SSLError):
        advice = "If its certificate is from your own authority, set AWS_CA_BUNDLE"
        return OSError(errno.ECONNREFUSED, f"no TLS connection to {endpoint} was made. {advice}")
    is_unsent = isinstance(error.__context__, ValueError)  # as with a line break in a key
    lost = exceptions.ConnectionError | exceptions.HTTPClientError | TimeoutError
    if isinstance(error, lost) and not is_unsent:
        return OSError(
            errno.ECONNRESET,
            f"the connection to {endpoint} failed or was dropped ({type(error).__name__}). "
            "Check AWS_ENDPOINT_URL and the network, and run again",
        )
    return OSError(
        errno.EIO,
        f"the S3 client failed with {type(error).__name__}. Check the credentials, and that "
        "AWS_ENDPOINT_URL is a whole URL such as https://HOST",
    )


@lru_cache(maxsize=1)
def _connected(settings: tuple[tuple[str, str], ...]) -> Any:
    """The process's client. It is made again when the `AWS_` variables, its `settings`, change."""
    import fsspec
    from botocore.handlers import set_list_objects_encoding_type_url

    options = {
        "max_pool_connections": 64,
        "retries": {"mode": "standard"},
        # Some services send the whole object's checksum with a range of it.
        "response_checksum_validation": "when_required",
        **fsspec.config.conf.get("s3", {}).get("config_kwargs", {}),
    }

    def client() -> Any:
        storage = fsspec.filesystem("s3", skip_instance_cache=True, config_kwargs=dict(options))
        storage.retries = 2  # each of which is several attempts by botocore
        # Asked for URL-encoded keys, OBS sends the first page of a listing for ever.
        event = "before-parameter-build.s3.ListObjects"
        storage.s3.meta.events.unregister(event, set_list_objects_encoding_type_url)
        return storage

    storage = client()
    if "s3" not in options and needs_bucket_in_host(storage.s3.meta.endpoint_url):
        options["s3"] = {"addressing_style": "virtual"}
        return client()
    return storage


class _ObjectFile(io.RawIOBase):
    def __init__(self, bucket: Bucket, entry: Entry) -> None:
        self._bucket, self._entry, self._position = bucket, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._entry.size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        stop = min(start + min(len(buffer), PIECE_BYTES), self._entry.size)
        if stop <= start:
            return 0
        buffer[: stop - start] = self._bucket.read(self._entry, start, stop)
        self._position = stop
        return stop - start
