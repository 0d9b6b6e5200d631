import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import layer_norm, normalize

from doubledip.models.bodies import preparation, pretrained_body
from doubledip.models.weights import fetch_weights


def test_its_features_are_read_from_timms_own_model(tmp_path):
    name, file = "vit_small_patch14_dinov2", tmp_path / "published.safetensors"
    save_file(timm.create_model(name, init_values=0.5).state_dict(), file)
    plain = timm.create_model(name, True, img_size=56, pretrained_cfg_overlay={"file": str(file)}).eval()
    images = torch.randn(2, 3, 56, 56)
    with torch.no_grad():
        found = pretrained_body("dinov2", 56, fetch_weights("dinov2", file))(images)
        last, (middle,) = plain.forward_intermediates(images, [5], output_fmt="NLC")
    content = normalize(normalize(last[:, 0]) + normalize(last[:, 1:].mean(1)))
    torch.testing.assert_close(found[:, :384], content)
    # Of 4 x 4 cells, channel 0 compares the odd columns with the even ones, and channel 7 top with bottom.
    cells = layer_norm(middle, (384,)).view(2, 4, 4, 384)
    columns = (cells[:, :, ::2, 0] - cells[:, :, 1::2, 0]).sum((1, 2))
    halves = (cells[:, :2, :, 7] - cells[:, 2:, :, 7]).sum((1, 2))
    torch.testing.assert_close(found[:, 384] / found[:, 391], columns / halves, rtol=1e-3, atol=0)


def test_it_enlarges_images_as_a_lanczos_filter_does():
    image = np.random.default_rng(0).random((20, 28), np.float32)
    found = preparation("dinov2", 224).resize(torch.tensor(image)[None, None])[0, 0].numpy()
    lanczos, bilinear = (
        np.abs(found - np.asarray(Image.fromarray(image).resize((224, 224), kind))).mean()
        for kind in (Image.Resampling.LANCZOS, Image.Resampling.BILINEAR)
    )
    assert lanczos < 0.015 < bilinear / 3  # Pillow's filter has three lobes, and this one four.
