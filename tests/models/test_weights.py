import huggingface_hub
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from doubledip.errors import InputError
from doubledip.models.backbones import backbone
from doubledip.models.bodies import empty_body, resized
from doubledip.models.checkpoints import checked_state, locate
from doubledip.models.weights import fetch_weights


def test_torchvisions_vgg_layout_is_read():
    with torch.device("meta"):
        shapes = torchvision.models.vgg19().state_dict()
    weights = {
        key: torch.tensor(float(n)).expand(value.shape) for n, (key, value) in enumerate(shapes.items())
    }
    wanted = empty_body("vgg19", 224).state_dict()
    state = checked_state("vgg19", locate(weights, wanted, backbone("vgg19").rename), wanted)
    assert [int(tensor.flatten()[0]) for tensor in state.values()] == list(range(36))


def test_a_smaller_swin_window_keeps_the_bias_of_each_offset(lab):
    key = "layers.3.blocks.0.attn.relative_position_bias_table"
    small = resized(lab.base("swin_t"), empty_body("swin_t", 64))[key]
    assert torch.equal(small.view(3, 3, -1), lab.base("swin_t")[key].view(13, 13, -1)[5:8, 5:8])


def test_cached_weights_need_no_network(lab, tmp_path, monkeypatch):
    save_file(lab.base(lab.small) | {"fc.weight": torch.zeros(3, 3)}, tmp_path / "cached")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(tmp_path / "cached"))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", None)
    torch.testing.assert_close(fetch_weights(lab.small, None), lab.base(lab.small))


@pytest.mark.parametrize("name", ["resnet18", "facenet"])
def test_an_unreachable_source_names_the_remedy(name, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("no route")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", refuse)
    with pytest.raises(InputError, match=f"no route.*--set weights.{name}=FILE"):
        fetch_weights(name, None)
