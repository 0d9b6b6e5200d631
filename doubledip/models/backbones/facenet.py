"""FaceNet's Inception-ResNet, pretrained on VGGFace2, from facenet-pytorch."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from doubledip.models.backbones.base import Backbone
from doubledip.models.catalog import hub_id


class FaceNet(Backbone):
    resolution = 160
    mean, std = (127.5 / 255,) * 3, (128 / 255,) * 3

    def __init__(self, name: str) -> None:
        self.name = name

    def build(self, resolution: int) -> nn.Module:
        from facenet_pytorch import InceptionResnetV1

        # As a classifier it leaves out the embedding's L2 normalisation.
        body = InceptionResnetV1(classify=True, num_classes=1)
        body.logits, body.num_features = nn.Identity(), body.last_bn.num_features
        return body

    def pretrained(self) -> Mapping[str, Tensor]:
        return torch.hub.load_state_dict_from_url(hub_id(self.name), map_location="cpu", weights_only=True)
