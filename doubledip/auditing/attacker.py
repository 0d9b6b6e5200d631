"""What an attacker can have of the model under audit: its weights, a public backbone and reference models."""

import hashlib
import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import torch

from doubledip.attacks.all_records import Weights
from doubledip.attacks.base import ModelTraits
from doubledip.attacks.last_layer import last_layer
from doubledip.auditing.outputs import Outputs
from doubledip.auditing.pretrained import Ancestry, split_at, trace_ancestry
from doubledip.auditing.settings import AuditSettings, ReferenceRecipe
from doubledip.errors import InputError
from doubledip.models import catalog
from doubledip.models.file_format import State, to_bytes
from doubledip.models.measure import backbone_facts
from doubledip.models.memo import digests_of, look_up
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Model
from doubledip.models.weights import check_resolution, fetch_weights
from doubledip.pipeline.attacked import AttackedModel, References, weights_of
from doubledip.pipeline.context import Context
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.split import Split
from doubledip.spec import code
from doubledip.storage import names

#: The cost of a forward pass is unknown, and only sizes the chunks.
FORWARD_SECONDS = 0.002
#: Reference heads are fitted on this backbone at this size. At 128 px they calibrated no better.
PUBLIC_BACKBONE, PUBLIC_RESOLUTION = "resnet18", 64


@dataclass(frozen=True)
class Trainable:
    """How reference models are made."""

    spec: ModelSpec
    network: Network
    #: The pretrained weights, if they were fetched for this.
    public: State | None


@dataclass(frozen=True)
class Attacker:
    context: Context
    settings: AuditSettings
    outputs: Outputs
    split: Split
    #: What the model says of the split's records, [N, C].
    logits: torch.Tensor
    classes: list[str]

    @cached_property
    def traits(self) -> ModelTraits:
        protected, recipe = self.outputs.audited.protected, self.settings.recipe
        if protected:
            public_trunk = protected.network.head_only
        else:
            public_trunk = recipe.frozen == "head" if recipe else self._ancestry.only_trained is not None
        sample = to_tensor(self.split.starts[: self.context.batch], self.context.device)
        return ModelTraits(
            "weights" if self._weights else self.outputs.access,
            references=self._trainable is not None,
            public_trunk=public_trunk,
            linear_head=self._weights is not None and last_layer(self._weights.model, sample) is not None,
        )

    def attacked(self, references: bool) -> AttackedModel:
        """The model with all that is known of it. With `references`, this trains them."""
        found = AttackedModel(
            partial(self._answer, self.outputs.model),
            "audited",
            self.split,
            self._split_name,
            FORWARD_SECONDS,
            weights=lambda: self._weights,
            in_torch=self._weights is not None,
        )
        if trainable := self._trainable:
            found = replace(found, backbone=trainable.network.public_features)
        if protected := self.outputs.audited.protected:
            found = replace(found, backbone=protected.network.public_features)
        elif head := self._ancestry.only_trained:
            model, features = split_at(head, self.outputs.model, self.logits.shape[1])
            found = replace(found, model=partial(self._answer, model), backbone=lambda: features)
        if not (references and trainable):
            return found
        count, shown = self.settings.references, trainable.spec.architecture.backbone
        kind = (
            "models"
            if self.settings.recipe
            else f"heads on {code.shown(shown) if code.is_reference(shown) else shown}"
        )
        print(f"Training {count} reference {kind}", file=sys.stderr)
        specs = trainable.spec.reference_specs(count)
        return replace(found, references=References.train(self.context, specs, trainable.network, self.split))

    def _answer(self, model: Model, images: torch.Tensor) -> torch.Tensor:
        """The model's logits. It has been asked about the records themselves already."""
        known = None if images.requires_grad else look_up(self._known, images)
        return model(images) if known is None else known[None]

    @cached_property
    def _known(self) -> dict[bytes, torch.Tensor]:
        return dict(zip(digests_of(self.split.images, self.context.device), self.logits, strict=True))

    @property
    def _split_name(self) -> str:
        return names.split("audit", len(self.split.labels), self.settings.seed)

    @property
    def _module(self) -> torch.nn.Module | None:
        """The user's module, if its weights can be read and differentiated."""
        ask = self.outputs.audited.ask
        return ask if isinstance(ask, torch.nn.Module) and self.outputs.access == "gradients" else None

    @cached_property
    def _weights(self) -> Weights | None:
        if protected := self.outputs.audited.protected:
            return weights_of(protected.network, protected.state)
        if self._module is None:
            return None
        if self.settings.recipe and self.settings.recipe.frozen == "head":
            return Weights(self.outputs.model)
        return Weights(self.outputs.model, self._module, self._ancestry.initial)

    @cached_property
    def _ancestry(self) -> Ancestry:
        public = self._trainable.public if self._trainable else None
        return trace_ancestry(self._module, public) if self._module and public else Ancestry({}, None)

    @cached_property
    def _trainable(self) -> Trainable | None:
        """By the user's recipe, or else as heads on a public backbone. None if no attack would use it."""
        settings, audited = self.settings, self.outputs.audited
        if settings.attacks and not any(
            attack.needs_references
            or ((attack.all_at_once or attack.wants_surrogate) and not audited.protected)
            for attack in settings.attacks
        ):
            return None
        if settings.recipe:
            try:
                return self._following(settings.recipe, settings.resolution)
            except InputError as error:
                raise InputError(f"--set recipe: {error}") from None
        public = settings.public
        if public.backbone == "none":
            return None
        if audited.protected and audited.protected.network.head_only and not public.backbone:
            network = audited.protected.network
            recipe = ReferenceRecipe(backbone=network.architecture.backbone)
            return Trainable(
                self._spec(recipe, network.architecture, audited.protected.card.base), network, None
            )
        name = public.backbone or (audited.name if audited.bare else PUBLIC_BACKBONE)
        try:
            return self._following(ReferenceRecipe(backbone=name, weights=public.weights), public.resolution)
        except InputError as error:
            cause = str(error).rpartition("; ")[0] or error
            raise InputError(
                f"the strongest attacks need a public backbone, but {cause}; "
                f"add --set public.weights=FILE with the pretrained weights of {name}, or "
                "--set public.backbone=none for a weaker audit that cannot pass"
            ) from None

    def _following(self, recipe: ReferenceRecipe, resolution: int | None) -> Trainable:
        name = code.pin(recipe.backbone) if code.is_reference(recipe.backbone) else recipe.backbone
        facts = backbone_facts(name, resolution or max(self.split.images.shape[1:3]))
        small = not (self.settings.recipe or code.is_reference(name))
        resolution = resolution or (
            max(PUBLIC_RESOLUTION, facts.min_resolution) if small else facts.resolution
        )
        check_resolution(name, resolution)
        frozen = catalog.frozen_count(recipe.backbone, facts, recipe.frozen)
        public = (
            None if frozen is None else fetch_weights(name, Path(recipe.weights) if recipe.weights else None)
        )
        architecture = catalog.Architecture(
            backbone=name, classes=len(self.classes), resolution=resolution, frozen=frozen
        )
        # Named by content, since the frozen part's outputs are remembered under that name.
        weights = (
            None if public is None else names.weights(name, hashlib.sha256(to_bytes(public)).hexdigest())
        )
        spec = self._spec(recipe, architecture, weights)
        return Trainable(
            spec, Network(spec.architecture, public, self.context.device, base_key=weights), public
        )

    def _spec(
        self, recipe: ReferenceRecipe, architecture: catalog.Architecture, weights: str | None
    ) -> ModelSpec:
        facts = backbone_facts(architecture.backbone, architecture.resolution)
        size = len(self.split.labels) // 2
        return ModelSpec.of(recipe, architecture, facts, weights=weights, split=self._split_name, size=size)
