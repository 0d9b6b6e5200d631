"""The model under audit, however it is given, as a function from images to outputs."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from doubledip.auditing.modules import build_module, made_ready, private_copy
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.auditing.settings import AuditSettings
from doubledip.auditing.trained import load_backbone, load_into
from doubledip.errors import InputError
from doubledip.models import catalog
from doubledip.models.backbones import backbone
from doubledip.models.file_format import CARD_FILE
from doubledip.serving.folder import download
from doubledip.serving.protected import ProtectedModel
from doubledip.storage.workspace import Workspace

FORMS = (
    "give FILE.py:NAME, a backbone with --weights FILE, FILE.onnx, an MLflow model URI or an exported folder"
)
CHECKPOINTS = (".pt", ".pth", ".ckpt", ".tar", ".bin", ".safetensors")


@dataclass(frozen=True)
class AuditedModel:
    name: str
    #: From preprocessed images [N, C, H, W] to labels, probabilities or logits.
    ask: Callable[[torch.Tensor], Any]
    differentiable: bool
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    #: Whether it takes one channel.
    grey: bool = False
    #: Whether it is a bare architecture, which does no preprocessing of its own and has no size of its own.
    bare: bool = False
    #: Set if doubledip made it. Its card gives its classes, its image size and its smoothing.
    protected: ProtectedModel | None = None


@dataclass(frozen=True)
class Loader:
    settings: AuditSettings
    workspace: Workspace
    device: torch.device
    trust_code: bool

    def load(self, model: Any, weights: Path | None) -> AuditedModel:
        audited = self._with_weights(model, weights) if weights else self._whole(model)
        preprocessing = audited.preprocessing.following(self.settings)
        if audited.protected and preprocessing != audited.preprocessing:
            raise InputError(
                f"{audited.name} does its own preprocessing; remove {preprocessing.as_options()}"
            )
        return replace(audited, preprocessing=preprocessing)

    def _whole(self, model: Any) -> AuditedModel:
        if isinstance(model, ProtectedModel):
            return _protected("protected model", model.on(self.device))
        if isinstance(model, nn.Module):
            return self._module(type(model).__name__, private_copy(model))
        if callable(model):
            name = getattr(model, "__name__", "function")
            return AuditedModel(name, lambda images: model(images.cpu()), differentiable=False)
        typed = str(model)
        first, _, second = typed.partition(":")
        if ".py:" in typed:
            return self._module(*_from_file(typed))
        if first in catalog.BUILT_IN or first.startswith("timm/"):
            if not second:
                raise InputError(f"{typed}: a backbone needs its trained weights; add --weights FILE")
            return self._backbone(first, Path(second))
        if typed.lower().endswith(".onnx"):
            return self._onnx(Path(typed))
        if typed.lower().endswith(CHECKPOINTS):
            raise InputError(
                f"{typed}: a checkpoint needs its architecture, as in: audit resnet18 --weights {typed}"
            )
        if ":/" in typed or Path(typed, "MLmodel").is_file():
            return self._logged(typed)
        raise InputError(f"{typed}: this is not a model; {FORMS}")

    def _with_weights(self, model: Any, file: Path) -> AuditedModel:
        if isinstance(model, nn.Module):
            name, module = type(model).__name__, private_copy(model)
        elif ".py:" in str(model):
            name, module = _from_file(str(model))
        elif callable(model) or Path(model).exists() or ":" in str(model) or str(model).endswith(".onnx"):
            raise InputError(
                "--weights: this model brings its own; remove it, or name a backbone or FILE.py:NAME"
            )
        else:
            return self._backbone(str(model), file)
        loaded = load_into(module, name, file, self.settings.weights_key)
        # A backbone is given its images at `resolution`, as in a sweep.
        side = self.settings.resolution if loaded is not module else None
        return replace(self._module(name, loaded), preprocessing=Preprocessing(resize=side and (side, side)))

    def _backbone(self, name: str, file: Path) -> AuditedModel:
        source, settings = backbone(name), self.settings
        resolution = max(settings.shape) if settings.shape else settings.resolution
        module, grey = load_backbone(name, file, settings.weights_key, resolution)
        side = resolution or source.resolution
        mean, std = (round(sum(each) / 3, 3) if grey else each for each in (source.mean, source.std))
        preprocessing = Preprocessing.model_validate({"resize": (side, side), "mean": mean, "std": std})
        return replace(self._module(name, module), preprocessing=preprocessing, grey=grey, bare=True)

    def _module(self, name: str, module: nn.Module) -> AuditedModel:
        return AuditedModel(name, made_ready(module, self.device), differentiable=True)

    def _onnx(self, file: Path) -> AuditedModel:
        from doubledip.auditing.onnx_file import OnnxFile

        onnx = OnnxFile(file)
        module = onnx.as_module(onnx.preprocessing.following(self.settings).shape or (224, 224))
        ask = module.to(self.device) if module else onnx.run
        return AuditedModel(file.name, ask, module is not None, onnx.preprocessing, onnx.grey)

    def _logged(self, uri: str) -> AuditedModel:
        import mlflow

        name = uri if uri.startswith(("runs:", "models:")) else Path(uri).name
        with tempfile.TemporaryDirectory() as scratch:
            folder = download(uri, self.workspace, Path(scratch))
            if (folder / CARD_FILE).is_file():
                gpu = self.device.type != "cpu"
                return _protected(
                    name, ProtectedModel(str(folder), self.workspace, trust_code=self.trust_code, gpu=gpu)
                )
            try:
                if "pytorch" in mlflow.models.Model.load(str(folder)).flavors:
                    return self._module(name, mlflow.pytorch.load_model(str(folder)))
                model = mlflow.pyfunc.load_model(str(folder))
            except mlflow.MlflowException as error:
                raise InputError(f"{uri}: MLflow cannot load it: {error}") from None
        return AuditedModel(name, lambda images: model.predict(images.cpu().numpy()), differentiable=False)


def _from_file(reference: str) -> tuple[str, nn.Module]:
    file, _, function = reference.rpartition(":")
    return f"{Path(file).name}:{function}", build_module(Path(file), function)


def _protected(name: str, model: ProtectedModel) -> AuditedModel:
    return AuditedModel(
        name, lambda images: model.unsmoothed(images)[0], differentiable=True, protected=model
    )
