"""Loading recipes, and refusing wrong ones."""

import pytest

from edgeship.errors import InputError
from edgeship.training import recipe
from support import (
    shortened,
)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"epochs": 0}, "epochs: .*greater than 0"),
        ({"batch": "32\nbatches = 1"}, "batches: Extra"),
        ({"batch": "3 2"}, "line 11"),
    ],
)
def test_wrong_recipe_is_refused_by_its_key(tmp_path, settings, cause):
    with pytest.raises(InputError, match=f"vgg16.toml.*{cause}"):
        recipe.load_recipe(shortened("vgg16", tmp_path, **settings))


def test_recipe_may_be_based_on_one_that_is_based_on_another(tmp_path):
    (tmp_path / "mine.toml").write_text('based_on = "ships-fast"\nseed = 7\n')
    expected = recipe.load_recipe("ships-fast").model_copy(update={"name": "mine", "seed": 7})
    assert recipe.load_recipe(tmp_path / "mine.toml") == expected


@pytest.mark.parametrize("flips", [[], [8], [0] * 9])
def test_unet_flips_that_a_bundle_would_refuse_are_refused_in_the_recipe(tmp_path, flips):
    with pytest.raises(InputError, match=r"unet\.flips: .*one to eight numbers from 0 to 7"):
        recipe.load_recipe(shortened("airbus-resnet", tmp_path, flips=flips))
