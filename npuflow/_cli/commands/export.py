"""`npuflow export`."""

from typing import Annotated

import typer

from npuflow._cli.arguments import Output, Profiles, Settings, run_and_exit
from npuflow._presets import VendorForm, preset, vendor_layout_settings

VendorLayout = Annotated[
    bool,
    typer.Option(
        "--vendor-layout",
        help="Also write OUT/vendor/<profile>/, as the vendor's tools would have left the folder.",
    ),
]
Form = Annotated[
    VendorForm | None,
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
    vendor_form: Form = None,
) -> None:
    """Write the op summary and the statistics as CSV and Parquet."""
    layout = vendor_layout_settings(vendor_layout, vendor_form)
    run_and_exit(preset("export"), paths, output, settings, layout)
