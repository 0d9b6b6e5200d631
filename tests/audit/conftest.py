import pytest
import timm
import torch
from generated_images import TINY


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    def refuse(*arguments, **options):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)


@pytest.fixture(scope="session")
def public(tmp_path_factory):
    """Settings for a public backbone: a tiny ResNet with random weights."""
    file = tmp_path_factory.mktemp("public") / "tiny.pt"
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=0, zero_init_last=False).state_dict(), file)
    return {"backbone": TINY, "weights": str(file), "resolution": 32}
