"""Where backbones come from, one kind to a file. `base` is their interface."""

from functools import cache

from doubledip.models.backbones.base import Backbone
from doubledip.models.backbones.dinov2 import DinoV2
from doubledip.models.backbones.facenet import FaceNet
from doubledip.models.backbones.timm_model import TimmModel
from doubledip.models.backbones.user import UserBackbone
from doubledip.models.catalog import hub_id
from doubledip.spec import code


@cache
def backbone(name: str) -> Backbone:
    """`name` is a built-in one, `timm/<name>`, or a pinned `FILE.py:NAME`."""
    if code.is_reference(name):
        return UserBackbone(name)
    if name == "facenet":
        return FaceNet(name)
    return (DinoV2 if name == "dinov2" else TimmModel)(name, hub_id(name).removeprefix("timm/"))
