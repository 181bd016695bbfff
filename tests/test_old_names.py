import importlib

import pytest

from mmgrpo.old_names import OLD_NAMES, RETIRED


@pytest.mark.parametrize("module", OLD_NAMES)
def test_every_old_name_imports_from_its_old_path(module):
    imported = importlib.import_module(module)
    for name, place in OLD_NAMES[module].items():
        assert name not in vars(imported), "it was never moved"
        value = getattr(imported, name)
        assert value(object()) is None if place == RETIRED else value
    assert not hasattr(imported, "no_such_name")


def test_a_program_written_against_the_old_families_still_runs():
    from mmgrpo.settings.families import QWEN3_VL, Family, family_from_name

    assert family_from_name("Qwen/Qwen3-VL-2B-Instruct") is QWEN3_VL
    assert Family("Mine", "mine", 14, False, {}, {}).grid_pixels == 28
