"""A trained model with its smoothing, as users query it."""

import copy
import os
import tempfile
import uuid
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from doubledip.defenses.base import Defense
from doubledip.defenses.registry import DEFENSES
from doubledip.errors import InputError
from doubledip.models.device import exact_device
from doubledip.models.file_format import Card, ModelFile, from_bytes
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Smoothed
from doubledip.pipeline.release import as_served
from doubledip.serving.folder import download, weights_file
from doubledip.serving.queries import in_batches, read_queries
from doubledip.spec import code
from doubledip.spec.methods import parse_method
from doubledip.storage.workspace import Workspace

#: Images in a forward pass. A CPU is fastest with so few large ones that their activations stay in its cache.
BATCH, BATCH_OF_LARGE, LARGE_SIDE = 32, 4, 160
#: For loaders that take no arguments of ours, such as `mlflow models serve`.
TRUST_CODE = "DOUBLEDIP_TRUST_CODE"


class ProtectedModel:
    """Its noise comes from the operating system, fresh for each query."""

    def __init__(
        self, uri: str, workspace: Workspace | None = None, *, trust_code: bool = False, gpu: bool = True
    ) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = download(uri, workspace, Path(scratch))
            self.card = card = Card.read(folder)
            if card.code and not (trust_code or os.environ.get(TRUST_CODE) == "1"):
                raise InputError(
                    f"{uri}: loading it runs the Python in {', '.join(card.code)}, which you can read in an "
                    f"export; if you trust it, pass --trust-code or trust_code=True, or set {TRUST_CODE}=1"
                )
            files = {name: weights_file(folder, card, name, workspace, Path(scratch)) for name in card.files}
            for name in card.code:
                if code.register(code.UserFile(str(files[name]), files[name].read_bytes().decode())) != name:
                    raise InputError(f"{uri}: {name} has changed since the model was made; export it again")
            self._base = from_bytes(card.checked(files[card.base])) if card.base else None
            self._trained = ModelFile(card.checked(files[card.trained]))
        self.state = self._trained.models[0].state
        self.classes = np.array([int(name) if card.numbered else name for name in card.classes])
        self._build(exact_device(gpu=gpu))

    def on(self, device: torch.device) -> "ProtectedModel":
        """A copy on `device`. What an audit has it remember of the records stays out of this one."""
        moved = copy.copy(self)
        moved._build(device, base_key=uuid.uuid4().hex)  # With a key, it remembers recent queries too.
        return moved

    def _build(self, device: torch.device, base_key: str | None = None) -> None:
        card, self.device = self.card, device
        self.network = Network(card.architecture, self._base, device, base_key)
        defense = parse_method(card.defense or "none", Defense, DEFENSES)
        #: The model without its smoothing.
        self.unsmoothed = as_served(self.network, [self._trained], defense)
        large = device.type == "cpu" and card.architecture.resolution >= LARGE_SIDE
        self.batch = BATCH_OF_LARGE if large else BATCH
        self._smoothed = Smoothed(
            self.unsmoothed, sigma=card.sigma, samples=card.samples, batch=self.batch, generator=None
        )

    def predict(self, images: Any) -> np.ndarray:
        """A class for each of a list of image files, as paths or as bytes, or of an array of images."""
        return self.classes[self._answers(self._smoothed.labels, images)]

    __call__ = predict

    def probabilities(self, images: Any) -> np.ndarray:
        """One column for each of `classes`. These leak far more than labels: see `asr_any`."""
        return np.exp(self._answers(self._smoothed.log_probabilities, images))

    @torch.no_grad()
    def _answers(self, ask: Any, images: Any) -> np.ndarray:
        answers: dict[int, np.ndarray] = {}
        for batch in in_batches(read_queries(images, self.card)):
            # Images that keep their own sizes and depths are asked about together with their like.
            alike: dict[object, dict[int, np.ndarray]] = defaultdict(dict)
            for number, picture in enumerate(batch, len(answers)):
                alike[picture.shape, picture.dtype][number] = picture
            for some in alike.values():
                found = ask(to_tensor(np.stack(list(some.values())), self.device))[0].cpu().numpy()
                answers.update(zip(some, found, strict=True))
        return np.stack([answers[number] for number in range(len(answers))])
