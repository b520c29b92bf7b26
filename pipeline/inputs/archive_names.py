"""Which files are taken for archives that can be read."""

import re
from pathlib import Path

_SUFFIX = re.compile(r"\.(?:zip|tgz|tzst|tar(?:\.(?:gz|zst|bz2|xz))?)\Z", re.IGNORECASE)


def is_archive(path: Path) -> bool:
    return bool(_SUFFIX.search(path.name))
