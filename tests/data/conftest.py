import numpy as np
import pytest
from PIL import Image

from doubledip.data import Source, scan


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), dtype=np.uint8)


@pytest.fixture
def save(tmp_path):
    """Write an array as an image file under tmp_path."""

    def save(name, pixels, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
        return path

    return save


@pytest.fixture
def load(tmp_path):
    """Scan a path under tmp_path."""

    def load(path, name=None, single_class_ok=False, **settings):
        source = Source(name=name or str(path), path=tmp_path / path, **settings)
        return scan(source, tmp_path / "cache", download=False, single_class_ok=single_class_ok)

    return load
