import os
from functools import cache

import pytest
import timm
import torch
from generated_images import MEMBERS, TINY, Wrap, audit, figures, fit, leaky, pixels

from doubledip import InputError
from doubledip.auditing.onnx_file import OnnxFile

pytestmark = pytest.mark.filterwarnings("ignore")


def exported(module, folder, example=None, **options):
    example = torch.zeros(1, 3, 32, 32) if example is None else example
    torch.onnx.export(
        module, (example,), folder / "mine.onnx", **{"dynamo": False, "verbose": False} | options
    )
    return folder / "mine.onnx"


@cache
def fine_tuned(weights):
    net = timm.create_model("test_resnet", num_classes=4)
    net.load_state_dict(torch.load(weights), strict=False)
    return fit(net.eval(), 2 * pixels(MEMBERS[0][:60]) - 1, MEMBERS[1][:60], steps=40)


def test_a_checkpoint_an_onnx_file_and_a_wrapper_give_the_same_figures(public, tmp_path):
    net, members = fine_tuned(public["weights"]), (MEMBERS[0][:60], MEMBERS[1][:60])
    torch.save(net.state_dict(), tmp_path / "mine.pth")
    common = {"attacks": ["entropy", "lira", {"bim": {"records": 10}}], "public": public, "records": 40}
    expected = figures(audit(Wrap(net, lambda x: 2 * x - 1), members, **common))
    common |= {"mean": 0.5, "std": 0.5}
    checkpoint = audit(TINY, members, weights=tmp_path / "mine.pth", resolution=32, **common)
    onnx = audit(exported(net, tmp_path, dynamo=True), members, **common)
    assert expected["auc_entropy"] > 80
    assert figures(checkpoint) == pytest.approx(expected, abs=0.3)
    assert figures(onnx) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext", "test_vit"])
def test_other_families_run_in_torch(name, tmp_path):
    net = timm.create_model(name, num_classes=4, **({"img_size": 32} if name == "test_vit" else {})).eval()
    images = pixels(MEMBERS[0][:5])
    (found,) = OnnxFile(exported(net, tmp_path)).as_module((32, 32))(images)
    torch.testing.assert_close(found, net(images), atol=1e-4, rtol=1e-3)


def test_channels_last_bytes_and_a_fixed_batch_are_followed(tmp_path):
    keras_like = Wrap(
        leaky(), lambda x: x.float().permute(0, 3, 1, 2) / 255, lambda y: (y.argmax(1), y.softmax(1))
    )
    file = exported(keras_like, tmp_path, torch.zeros(7, 32, 32, 3, dtype=torch.uint8))
    expected = figures(audit(leaky(), attacks="entropy,bim"))
    assert figures(audit(file, attacks="entropy,bim")) == pytest.approx(expected, abs=0.1)


def test_a_graph_that_torch_would_get_wrong_is_run_by_onnx_runtime(tmp_path, capsys):
    # Padding by reflection is an operator that `Graph` knows, in a form that it does not.
    net = Wrap(leaky(), lambda x: torch.nn.functional.pad(x[..., 1:], (1, 0, 0, 0), mode="reflect"))
    file = exported(net, tmp_path, torch.zeros(8, 3, 32, 32))
    assert figures(audit(file)) == pytest.approx(figures(audit(net)), abs=0.01)
    assert "gives no gradients" in capsys.readouterr().err and os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "mine.onnx").write_text("not a model")
    with pytest.raises(InputError, match="ONNX Runtime cannot load it"):
        audit(tmp_path / "mine.onnx")
