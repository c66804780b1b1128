import pytest

from mini.world.fonts import require_fonts
from stratype.errors import StratypeError


@pytest.fixture(scope="session")
def fonts():
    try:
        require_fonts()
    except StratypeError as error:
        pytest.skip(str(error))
