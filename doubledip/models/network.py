"""A backbone with a linear head, as a frozen trunk that all its trained models share and a tail for each."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body, preparation, pretrained_body, random_body
from doubledip.models.catalog import Architecture
from doubledip.models.cut import cut
from doubledip.models.device import computing_in, dtype_in_use
from doubledip.models.file_format import State
from doubledip.models.inference import optimized, sharing_copy
from doubledip.models.layers import Classifier
from doubledip.models.memo import MEMO, look_up


class Network:
    """Takes float images [B, 3, H, W] in [0, 1], of any size.

    `base` is the pretrained body's state, which is never changed. A trained model is a `State` that holds
    the rest: `head.weight`, `head.bias`, and each `body.*` tensor that training changed.
    `base_key` identifies `base`; networks that are given the same one share the features they compute.
    `dtype` is the precision in which records' features are computed for the store.
    """

    def __init__(
        self,
        architecture: Architecture,
        base: Mapping[str, Tensor] | None,
        device: torch.device | str,
        base_key: str | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.architecture, self.device, self._base_key = architecture, torch.device(device), base_key
        name, resolution = architecture.backbone, architecture.resolution
        self.dtype = dtype
        #: All that the features of a head-only network depend on, apart from the image and the precision.
        self.trunk_identity = (base_key, name, resolution)
        #: The features of records, by `memo.digest`, which a head-only network looks up.
        self.known: dict[bytes, Tensor] = {}
        if architecture.frozen is None:
            body = empty_body(name, resolution, architecture.group_norm)
        elif base is None:
            raise ValueError(f"{name} needs pretrained weights unless it is trained from scratch")
        else:
            body = pretrained_body(name, resolution, base)
        #: The number of features that the head reads.
        self.width = backbone(name).width(body, resolution)
        if architecture.frozen is not None:
            body.to(self.device)
        model = Classifier(preparation(name, resolution).to(self.device), body, nn.Identity())
        model.eval().requires_grad_(False)
        #: The names of the body's parameters that train.
        self.trained = [name for name, _ in model.named_parameters()][architecture.frozen or 0 :]
        #: The BatchNorms that lie wholly after the cut, which alone may follow their training batches.
        self.batch_norms = [
            path
            for path, module in model.named_modules()
            if isinstance(module, _BatchNorm) and f"{path}.weight" in self.trained
        ]
        self._trunk, self._tail = cut(model, set(self.trained), resolution)

    @property
    def head_only(self) -> bool:
        return not self.trained

    def trunk(self, images: Tensor) -> tuple[Tensor, ...]:
        """What a tail needs of `images`; for a head-only network, just their features."""
        images = images.to(self.device, torch.float32)
        if not self.head_only:
            return self.compute_trunk(images)
        if self.known and not _differentiated(images) and (known := look_up(self.known, images)) is not None:
            return (known,)
        return (self._remembered(images, lambda x: self.compute_trunk(x)[0]),)

    def _remembered(self, images: Tensor, features: Callable[[Tensor], Tensor]) -> Tensor:
        """The pretrained backbone's `features` of `images`, unless it has just been asked for the same."""
        if self._base_key is None or _differentiated(images):
            return features(images)
        # Where the network is cut can change their last digits.
        name = self.trunk_identity, self.architecture.frozen, dtype_in_use()
        return MEMO.features(name, images, features)

    def compute_trunk(self, images: Tensor) -> tuple[Tensor, ...]:
        """The same as `trunk`, without looking anything up."""
        return self._fast_trunk(images)

    def tail(self, state: Mapping[str, Tensor]) -> fx.GraphModule:
        """From the trunk's output to features, with the tensors of `state`, which it does not copy."""
        tail = sharing_copy(self._tail)
        tail.load_state_dict(state, strict=False, assign=True)
        return tail.to(self.device)

    def initial_state(self, seed: int) -> State:
        """The body's tensors that training starts from, if they are not those of `base`."""
        shape = self.architecture
        if shape.frozen is not None:
            return {}
        return random_body(shape.backbone, shape.resolution, shape.group_norm, seed).state_dict(
            prefix="body."
        )

    def after_trunk(self, states: Sequence[State]) -> Callable[[Sequence[Tensor]], Tensor]:
        """From the trunk's output to the logits [M, B, C] of M trained models."""
        weight = torch.stack([state["head.weight"] for state in states]).to(self.device)
        bias = torch.stack([state["head.bias"] for state in states]).to(self.device)
        tails = [] if self.head_only else [optimized(self.tail(state)) for state in states]

        def logits(parts: Sequence[Tensor]) -> Tensor:
            # A tail may work in place on what it is given.
            features = [tail(*(part.clone() for part in parts)) for tail in tails]
            with computing_in(torch.float32):
                if features:
                    return torch.baddbmm(bias[:, None], torch.stack(features).float(), weight.mT)
                joined = nn.functional.linear(parts[0].float(), weight.flatten(0, 1), bias.flatten())
                return joined.unflatten(1, bias.shape).transpose(0, 1).contiguous()

        return logits

    def classifier(self, states: Sequence[State]) -> Callable[[Tensor], Tensor]:
        """From images to the logits [M, B, C] of M trained models; thread-safe, and differentiable."""
        logits = self.after_trunk(states)
        return lambda images: logits(self.trunk(images))

    def public_features(self) -> Callable[[Tensor], Tensor] | None:
        """From images to the pretrained backbone's features, which anyone can compute; None from scratch."""
        if self.architecture.frozen is None:
            return None
        tail = optimized(self.tail({}))

        def features(images: Tensor) -> Tensor:
            return tail(*self.trunk(images))

        return features if self.head_only else lambda images: self._remembered(images, features)

    @cached_property
    def _fast_trunk(self) -> fx.GraphModule:
        with torch.inference_mode(False):
            return optimized(self._trunk)


def _differentiated(images: Tensor) -> bool:
    return images.requires_grad and torch.is_grad_enabled()
