"""A trained model with its smoothing, as users query it."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from doubledip.data.images import as_images, read_images
from doubledip.errors import InputError
from doubledip.models.network import Network
from doubledip.serving.folder import download, read_card, weights_file
from doubledip.smoothing import Smoothed
from doubledip.storage.workspace import Workspace
from doubledip.training.features import as_input
from doubledip.trial.fitting import answering, unpack

BATCH = 32


class ProtectedModel:
    """Its noise comes from the operating system, fresh for each query."""

    def __init__(self, uri: str, workspace: Workspace | None = None) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        with tempfile.TemporaryDirectory() as scratch:
            folder = download(uri, workspace, Path(scratch))
            self.card = card = read_card(folder)
            *base, trained = [weights_file(folder, card, n, workspace, Path(scratch)) for n in card.files]
            state = safetensors.torch.load(base[0].read_bytes()) if base else None
            self.network = network = Network(card.architecture, state, self.device)
            #: Stage 1 alone.
            self.unsmoothed = answering(network, unpack(trained.read_bytes()), ranks_only=card.ranks_only)
        self.classes = np.array([name if card.named else int(name) for name in card.classes])
        self._smoothed = Smoothed(
            self.unsmoothed, sigma=card.sigma, samples=card.samples, batch=BATCH, generator=None
        )

    def predict(self, images: Any) -> np.ndarray:
        """A class for each of a list of image files, or of an array of images."""
        return self.classes[self._answers(self._smoothed.labels, images)]

    __call__ = predict

    def probabilities(self, images: Any) -> np.ndarray:
        """One column for each of `classes`. These leak far more than labels: see `asr_any`."""
        return np.exp(self._answers(self._smoothed.log_probabilities, images))

    @torch.no_grad()
    def _answers(self, ask: Any, images: Any) -> np.ndarray:
        images = [images] if isinstance(images, str | os.PathLike) else images
        if not len(images):
            raise InputError("there are no images to label; give at least one")
        files = isinstance(images, Sequence) and isinstance(images[0], str | os.PathLike)
        pixels = None if files else as_images(np.asarray(images), self.card.shape)
        answers = []
        for start in range(0, len(images if pixels is None else pixels), 256):
            part = slice(start, start + 256)
            batch = (
                read_images([Path(p) for p in images[part]], self.card.shape)
                if pixels is None
                else pixels[part]
            )
            answers.append(ask(as_input(batch, self.device))[0].cpu().numpy())
        return np.concatenate(answers)
