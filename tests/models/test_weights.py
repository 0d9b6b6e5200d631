import huggingface_hub
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.transforms.functional import normalize

from doubledip.errors import InputError
from doubledip.models.bodies import empty_body, resized
from doubledip.models.weights import _body_state, _renamed, fetch_weights, load_classifier


@pytest.mark.parametrize(("name", "resolution"), [("resnet18", 32), ("swin_t", 224)])
def test_a_torchvision_checkpoint_gives_torchvisions_logits(name, resolution, tmp_path):
    model = torchvision.models.get_model(name, num_classes=7).eval()
    wrapped = {
        "epoch": 3,
        "state_dict": {f"module.{key}": value for key, value in model.state_dict().items()},
    }
    torch.save(wrapped, tmp_path / "model.pth")
    images = torch.rand(1, 3, resolution, resolution)
    with torch.no_grad():
        expected = model(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    loaded = load_classifier(name, tmp_path / "model.pth", resolution)
    torch.testing.assert_close(loaded(images), expected, atol=1e-4, rtol=1e-4)


def test_torchvisions_vgg_layout_is_read():
    with torch.device("meta"):
        shapes = torchvision.models.vgg19().state_dict()
    weights = {
        key: torch.tensor(float(n)).expand(value.shape) for n, (key, value) in enumerate(shapes.items())
    }
    state = _body_state("vgg19", _renamed("vgg19", weights), empty_body("vgg19", 224), "file")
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"other": torch.zeros(1)}, "it has no conv1"),
        (lambda state: state | {"bn1.bias": torch.zeros(3)}, "bn1.bias has shape"),
        (lambda state: state | {"bn1.bias": state["bn1.bias"] * torch.nan}, "NaN"),
        (lambda state: state | {"layer1.5.conv1.weight": torch.zeros(1)}, "has no layer1.5"),
        (lambda state: torch.nn.Linear(1, 1), "not a file of plain tensors"),
        (lambda state: state, "no single linear head"),
    ],
)
def test_wrong_files_are_refused(lab, tmp_path, change, message):
    torch.save(change(lab.base(lab.small)), tmp_path / "weights.pt")
    with pytest.raises(InputError, match=f"weights.pt: .*{message}"):
        load_classifier(lab.small, tmp_path / "weights.pt", None)
