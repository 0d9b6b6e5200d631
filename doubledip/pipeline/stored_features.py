"""A frozen backbone's features of a dataset's images, computed once for all trials, workers and verbs.

The store keeps them in pieces, under each image's digest. Workers that need the same images share the work
without waiting for one another: each takes a random piece of what is missing, and then looks again.
"""

import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from doubledip.models.device import computing_in
from doubledip.models.file_format import from_bytes, to_bytes
from doubledip.models.memo import digests_of
from doubledip.models.network import Network
from doubledip.models.pixels import to_tensor
from doubledip.pipeline.context import Context
from doubledip.spec.keys import key
from doubledip.storage import names

#: A piece has this many batches for each thread. Two workers that take the same piece lose that much.
BATCHES = 4
#: Pieces are made larger where there would be more than this, since every look lists them all.
MOST_PIECES = 128


@torch.no_grad()
def load_features(
    context: Context, network: Network, images: np.ndarray, fingerprint: str, report: Callable[[float], None]
) -> Tensor:
    """The features [N, D] of `images`, which the head-only `network` from now on looks up.

    `fingerprint` is that of the dataset, with which `clean` deletes them. `report` is told the share done.
    """
    folder, store = names.features(fingerprint, *network.trunk_identity, network.dtype), context.store
    digests = digests_of(images, context.device)
    places, known, seen = {each: place for place, each in enumerate(digests)}, network.known, set[str]()

    def read_new_pieces() -> None:
        for name in store.names(folder) - seen if store else ():
            if payload := context.read(name):
                piece = from_bytes(payload)
                for each, row in zip(piece["digests"].numpy(), piece["features"], strict=True):
                    if each.tobytes() in places:
                        known.setdefault(each.tobytes(), row.clone())
            seen.add(name)

    def compute(wanted: list[bytes]) -> Tensor:
        def batch(start: int) -> Tensor:
            # A short batch is filled up, so that an image's features do not depend on the images around it.
            rows = np.resize([places[each] for each in wanted[start : start + context.batch]], context.batch)
            with computing_in(network.dtype):
                return network.compute_trunk(to_tensor(images[rows], context.device))[0].float().cpu()

        return torch.cat(list(context.map(batch, range(0, len(wanted), context.batch))))[: len(wanted)]

    read_new_pieces()
    at_once, everything = context.batch * context.workers, list(places)
    size = at_once * max(BATCHES, len(places) // (MOST_PIECES * at_once))
    pieces = [everything[start : start + size] for start in range(0, len(everything), size)]
    random.SystemRandom().shuffle(pieces)
    for number, piece in enumerate(pieces):
        if wanted := [each for each in piece if each not in known]:
            features = compute(wanted)
            known.update(zip(wanted, features, strict=True))
            listed = torch.frombuffer(bytearray().join(wanted), dtype=torch.uint8).view(len(wanted), -1)
            seen.add(name := f"{folder}/{key(b''.join(wanted).hex())}")
            context.write(name, to_bytes({"digests": listed, "features": features}))
            read_new_pieces()
        report((number + 1) / len(pieces))
    report(1)
    return torch.stack([known[each] for each in digests])
