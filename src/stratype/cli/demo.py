"""`stratype demo`."""

import logging

from stratype.cli.options import OUTPUTS, OutFolder
from stratype.storage import prepare_folder


def demo(out: OutFolder = OUTPUTS) -> None:
    """Show everything on one sheet, with the built-in model. Takes a few minutes on a CPU."""
    prepare_folder(out)

    from stratype.cli.output import write_image
    from stratype.demo.tour import draw_tour

    logging.getLogger("stratype.concepts.export").setLevel(logging.WARNING)  # Its advice is about temporary files.
    write_image(out, "demo", draw_tour())
