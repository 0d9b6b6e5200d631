"""A backbone's pretrained weights, from the hub or from a file, checked against the network."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from doubledip.errors import InputError
from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body
from doubledip.models.catalog import BUILT_IN, hub_id
from doubledip.models.checkpoints import checked_state, locate, read_tensors
from doubledip.models.file_format import State
from doubledip.models.measure import layer_macs


def fetch_weights(name: str, file: Path | None) -> State:
    """The state of the pretrained body."""
    source, tensors = backbone(name), read_tensors(file) if file else _download(name)
    wanted = empty_body(name, source.weights_resolution).state_dict()
    try:
        return checked_state(source.name, locate(tensors, wanted, source.rename), wanted)
    except InputError as error:
        raise InputError(f"{file or source.name}: {error}") from None


def check_resolution(name: str, resolution: int) -> None:
    if name not in BUILT_IN:
        layer_macs(name, resolution)
    elif resolution < (least := BUILT_IN[name].min_resolution):
        raise InputError(f"{name} cannot run at {resolution} px; use a resolution of {least} or more")


def _download(name: str) -> Mapping[str, Tensor]:
    try:
        return backbone(name).pretrained()
    except InputError:
        raise
    except Exception as error:  # Each HTTP client and file format has its own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the weights {hub_id(name)} cannot be fetched ({cause}); "
            f"give a weights file with --set weights.{name}=FILE"
        ) from None
