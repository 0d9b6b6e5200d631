import pytest

from doubledip.errors import InputError
from doubledip.models.catalog import BUILT_IN, frozen_count
from doubledip.models.measure import backbone_facts, measure
from doubledip.models.weights import check_resolution


@pytest.mark.parametrize("name", BUILT_IN)
def test_static_facts_are_those_of_the_real_network(name):
    assert BUILT_IN[name] == measure(name)


def test_layer_counts_are_the_papers():
    assert [backbone_facts(name).layers for name in ("vgg19", "resnet18", "facenet")] == [38, 62, 380]
    assert backbone_facts("resnet18").trained_share(None) == 1
    assert backbone_facts("resnet18").trained_share(60) == 0


@pytest.mark.parametrize(
    ("value", "count"),
    [(0, 0), (60, 60), ("40", 40), ("50%", 31), ("100%", 60), ("head", 60), ("scratch", None)],
)
def test_ways_to_say_what_is_frozen(value, count):
    assert frozen_count("resnet18", backbone_facts("resnet18"), value) == count


@pytest.mark.parametrize("value", [61, -1, "101%", "haed", "0.5"])
def test_impossible_depths_name_the_range(value):
    with pytest.raises(InputError, match="use 0 to 60"):
        frozen_count("resnet18", backbone_facts("resnet18"), value)


@pytest.mark.parametrize(
    ("name", "meant"),
    [("resnet-18", "resnet18"), ("timm/resnett50", "resnet50"), ("timm/resnet18.tv_in1", "resnet18.tv_in1k")],
)
def test_misspelt_backbones_get_a_suggestion(name, meant):
    with pytest.raises(InputError, match=f'did you mean "{meant}"'):
        backbone_facts(name)


@pytest.mark.parametrize(("name", "least"), [("facenet", 75), ("timm/vgg11", 32)])
def test_too_small_a_resolution_is_refused(name, least):
    check_resolution(name, least)
    with pytest.raises(InputError, match=f"cannot run at {least - 1} px"):
        check_resolution(name, least - 1)
