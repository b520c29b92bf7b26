"""Writes a page as one HTML file, with its styles, its scripts and plotly.js inside."""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import msgspec

from pipeline.errors import OutputError
from pipeline.version import __version__
from stages.model.messages.number_text import percent
from stages.sinks.report.page_model import Chart, Page
from stages.sinks.report.wording import Wording

_PARTS = Path(__file__).parent / "page"
_SCRIPTS = "<!-- scripts -->"


def write_page(path: Path, page: Page, words: Wording) -> None:
    # Only the process that writes the page pays for this import.
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    sections = [replace(one, blocks=list(filter(None, one.blocks))) for one in page.sections]
    sections = [one for one in sections if one.blocks]
    charts = [block for one in sections for block in one.blocks if isinstance(block, Chart)]
    controls = _joined("controls.js", "clips.js")
    late = [_plotly(), (_PARTS / "charts.js").read_bytes()] if charts else []
    environment = Environment(
        loader=FileSystemLoader(_PARTS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "json": _json}
    html = environment.get_template("page.html").render(
        page=replace(page, sections=sections),
        words=words,
        version=__version__,
        policy=_policy([controls, *late]),
        style=_joined("style.css", "clips.css").decode(),
        controls=controls.decode(),
    )
    # The large scripts come last, so that the first screen shows while they load.
    before, _, after = html.rpartition(_SCRIPTS)
    with path.open("wb") as file:
        file.write(before.encode())
        for script in late:
            file.writelines([b"<script>", script, b"</script>\n"])
        file.write(after.encode())


def _joined(*names: str) -> bytes:
    return b"".join((_PARTS / name).read_bytes() for name in names)


def _json(value: object) -> str:
    """JSON text for an HTML attribute, where it is escaped like any other text."""
    return msgspec.json.encode(value).decode()


def _plotly() -> bytes:
    """The source of plotly.js. It is found without importing plotly, which is slow to load."""
    spec = find_spec("plotly")
    script = Path(spec.origin if spec and spec.origin else "plotly/x").with_name("package_data")
    try:
        # A browser reads every line end as a line feed, and hashes what it has read.
        return (script / "plotly.min.js").read_bytes().replace(b"\r\n", b"\n")
    except OSError as error:
        raise OutputError(
            f"{error.filename}: cannot be read, and the report's charts need it. "
            "Install the package plotly again."
        ) from error


def _policy(scripts: list[bytes]) -> str:
    """A content security policy that lets only these scripts run, and nothing be fetched."""
    hashes = " ".join(f"'sha256-{b64encode(sha256(one).digest()).decode()}'" for one in scripts)
    return (
        f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
