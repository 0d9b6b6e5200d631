import numpy as np
import pytest


@pytest.fixture(autouse=True, scope="session")
def _own_servers_only():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "DOUBLEDIP_HOME", "DOUBLEDIP_STORE"):
            patch.delenv(name, raising=False)
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """600 digits with named classes, and random weights for a tiny ResNet."""
    import safetensors.torch
    import timm
    import torch
    from sklearn.datasets import load_digits

    folder, digits = tmp_path_factory.mktemp("inputs"), load_digits()
    images = (digits.images[:600] * 255 / 16).astype(np.uint8)
    classes = ["zero", "one", "two", "three", "four", "five", "six", "seven", "=1+1", "<script>"]
    np.savez(folder / "digits.npz", images=images, labels=digits.target[:600], classes=classes)
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(model.state_dict(), folder / "tiny.safetensors")
    return folder
