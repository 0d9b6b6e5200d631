"""The model under audit, however it is given, as a function from images to outputs."""

import copy
import runpy
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from doubledip.attacks.all_records import Weights
from doubledip.attacks.surrogate import Backbone
from doubledip.errors import InputError
from doubledip.models import catalog
from doubledip.models.file_format import CARD_FILE, Card
from doubledip.models.weights import load_classifier
from doubledip.pipeline.attacked import weights_of
from doubledip.serving.folder import download
from doubledip.serving.protected import ProtectedModel
from doubledip.storage.workspace import Workspace

FORMS = "give FILE.py:FUNCTION, a backbone with --weights FILE, an MLflow model URI or an exported folder"


@dataclass(frozen=True)
class AuditedModel:
    name: str
    #: From float images [N, 3, H, W] in [0, 1] to labels, probabilities or logits.
    ask: Callable[[torch.Tensor], Any]
    differentiable: bool
    #: For a model that doubledip made: its classes, its image size and its smoothing.
    card: Card | None = None
    #: For the same: builds the public backbone that it was trained from.
    backbone: Callable[[], Backbone | None] = lambda: None
    #: For the same: its weights, with the pretrained ones that they started from.
    weights: Weights | None = None


def load_audited_model(
    model: Any,
    weights: Path | None,
    resolution: int | None,
    workspace: Workspace,
    device: torch.device,
    trust_code: bool,
) -> AuditedModel:
    if isinstance(model, ProtectedModel):
        return _protected("protected model", model)
    if isinstance(model, nn.Module):
        return _module(type(model).__name__, copy.deepcopy(model), device)
    if callable(model):
        return AuditedModel(getattr(model, "__name__", "function"), lambda images: model(images.cpu()), False)
    typed = str(model)
    first, _, second = typed.partition(":")
    if ".py:" in typed:
        file, _, function = typed.rpartition(":")
        return _module(f"{Path(file).name}:{function}", _build(Path(file), function), device)
    if weights or first in catalog.BUILT_IN or first.startswith("timm/"):
        catalog.hub_id(first)
        if not (weights or second):
            raise InputError(f"{typed}: a backbone needs its trained weights; add --weights FILE")
        return _module(first, load_classifier(first, weights or Path(second), resolution), device)
    if ":/" in typed or Path(typed, "MLmodel").is_file():
        return _logged(typed, workspace, device, trust_code)
    raise InputError(f"{typed}: this is not a model; {FORMS}")


def _module(name: str, module: nn.Module, device: torch.device) -> AuditedModel:
    """In training mode, dropout would blur the scores and BatchNorm would mix the records."""
    if any(each.training for each in module.modules()):
        try:
            module.eval()
            print("The model was in training mode; it is audited in eval mode.", file=sys.stderr)
        except NotImplementedError:  # An exported graph has its mode fixed.
            pass
    for parameter in module.parameters():
        parameter.requires_grad_(False)
    return AuditedModel(name, module.to(device), differentiable=True)


def _protected(name: str, model: ProtectedModel) -> AuditedModel:
    backbone, weights = model.network.public_features, weights_of(model.network, model.state)
    return AuditedModel(name, lambda images: model.unsmoothed(images)[0], True, model.card, backbone, weights)


def _build(file: Path, function: str) -> nn.Module:
    if not file.is_file():
        raise InputError(f"{file}: there is no such file; {FORMS}")
    sys.path.insert(0, str(file.absolute().parent))
    try:
        names = runpy.run_path(str(file))
        if function not in names:
            raise InputError(f"{file}: it defines no {function}; name the function that returns the model")
        built = names[function] if isinstance(names[function], nn.Module) else names[function]()
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file}:{function} raised {type(error).__name__}: {error}; correct it") from error
    finally:
        sys.path.remove(str(file.absolute().parent))
    if not isinstance(built, nn.Module):
        raise InputError(f"{file}:{function} returned a {type(built).__name__}; return a torch.nn.Module")
    return built


def _logged(uri: str, workspace: Workspace, device: torch.device, trust_code: bool) -> AuditedModel:
    import mlflow

    name = uri if uri.startswith(("runs:", "models:")) else Path(uri).name
    with tempfile.TemporaryDirectory() as scratch:
        folder = download(uri, workspace, Path(scratch))
        if (folder / CARD_FILE).is_file():
            return _protected(name, ProtectedModel(str(folder), workspace, trust_code=trust_code))
        try:
            if "pytorch" in mlflow.models.Model.load(str(folder)).flavors:
                return _module(name, mlflow.pytorch.load_model(str(folder)), device)
            model = mlflow.pyfunc.load_model(str(folder))
        except mlflow.MlflowException as error:
            raise InputError(f"{uri}: MLflow cannot load it: {error}") from None
    return AuditedModel(name, lambda images: model.predict(images.cpu().numpy()), differentiable=False)
