import pytest

from stratype import StratypeError
from stratype.backends.unet.backbone import UNetBackbone
from stratype.studio.library import Library
from tests.probes import random_concept


def test_a_name_stands_for_its_latest_concept_and_no_file_is_replaced(mini, tmp_path):
    library, first, second = Library(tmp_path, UNetBackbone(mini)), random_concept(mini), random_concept(mini, seed=1)
    assert library.add(first) == library.add(first) != library.add(second)
    reopened = Library(tmp_path, UNetBackbone(mini))
    assert [own.digest for own in reopened.mentioned(["a <toy>"])] == [second.digest]
    assert reopened.mentioned([r"a toy, \<toy>"]) == []
    reopened.recall("toy", first.digest, 1.0)
    assert reopened.named["toy"].digest == first.digest


def test_concepts_of_another_model_are_left_out(mini, sdxl, tmp_path):
    Library(tmp_path, UNetBackbone(sdxl)).add(random_concept(sdxl))
    library = Library(tmp_path, UNetBackbone(mini))
    assert library.named == {}
    with pytest.raises(StratypeError, match="learned for SDXL"):
        library.add(random_concept(sdxl))
