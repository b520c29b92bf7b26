"""`npuflow export`."""

from typing import Annotated, Literal

import typer

from npuflow._cli.arguments import Output, Profiles, Settings, preset, run_and_exit

VendorLayout = Annotated[
    bool,
    typer.Option(
        "--vendor-layout",
        help="Also write OUT/vendor/<profile>/, as the vendor's tools would have left the folder.",
    ),
]
VendorForm = Annotated[
    Literal["text", "database", "both"] | None,
    typer.Option(
        "--vendor-form",
        help="Which of those files to write. It implies --vendor-layout. Default: both.",
    ),
]


def command(
    paths: Profiles,
    output: Output,
    settings: Settings = None,
    vendor_layout: VendorLayout = False,
    vendor_form: VendorForm = None,
) -> None:
    """Write the op summary and the statistics as CSV and Parquet."""
    layout = {"vendor_layout.form": vendor_form or "both"} if vendor_layout or vendor_form else {}
    run_and_exit(preset("export"), paths, output, settings, layout)
