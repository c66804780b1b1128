import os

import pytest

from mini.world.fonts import require_fonts
from stratype.errors import StratypeError


@pytest.fixture(scope="session")
def fonts():
    try:
        require_fonts()
    except StratypeError as error:
        give_up = pytest.fail if os.environ.get("STRATYPE_REQUIRE_FONTS") else pytest.skip
        give_up(str(error))
