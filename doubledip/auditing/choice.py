"""Which attacks an audit runs, and which it takes to pass."""

import sys
from dataclasses import dataclass

import numpy as np
import torch

from doubledip.attacks.base import Attack
from doubledip.attacks.bim import Bim
from doubledip.attacks.hsj import Hsj
from doubledip.attacks.lira import Lira
from doubledip.attacks.noise import Noise
from doubledip.attacks.run import Target, measure
from doubledip.auditing.attacker import Attacker
from doubledip.auditing.stand_in import StandInLira
from doubledip.errors import InputError
from doubledip.models.pixels import to_tensor
from doubledip.models.smoothing import Model
from doubledip.pipeline.context import Context

#: `bim` is tried on so many images, and has failed if it is no better than chance on over this share.
TRIED_ON, MOST_FAILURES = 32, 0.25


@dataclass(frozen=True)
class Choice:
    attacks: tuple[Attack, ...]
    #: Whether `bim` works on the model. If not, `hsj` takes its place, as it needs labels alone.
    gradients: bool

    def required(self, names: list[str]) -> list[str]:
        """The attacks that it takes to pass this model, from those that it takes to pass any."""
        return names if self.gradients else ["hsj" if name == "bim" else name for name in names]


def choose_attacks(attacker: Attacker) -> Choice:
    """The default attacks that the model allows, or the named ones; and others for those that fail on it."""
    settings, traits, outputs = attacker.settings, attacker.traits, attacker.outputs
    for attack in settings.attacks:
        if attack.obstacle(traits):
            raise InputError(f"--attacks: {attack.name} {attack.obstacle(traits)}")
        attack.check()
    attacks = list(settings.for_model(traits).attacks)
    bims, gradients = [attack for attack in attacks if isinstance(attack, Bim)], outputs.access == "gradients"
    # A model that doubledip made from its own parts hides no gradient, and trying `bim` is slow.
    ours = outputs.audited.protected and not outputs.audited.protected.card.code
    if gradients and not ours and (bims or not settings.attacks):
        gradients = bim_works(outputs.model, attacker.split.starts[:TRIED_ON], attacker.context)
    if not gradients:
        if bims:
            print("The model's gradients mislead bim, so hsj takes over from it.", file=sys.stderr)
        if bims or (settings.access == "labels" and not settings.attacks):
            attacks.append(Hsj(records=bims[0].records if bims else None))
        if not settings.attacks:
            attacks = [*(attack for attack in attacks if attack not in bims), Noise()]
    if not settings.recipe:
        attacks = [StandInLira(records=a.records) if type(a) is Lira else a for a in attacks]
    chosen: dict[str, Attack] = {}
    for attack in attacks:
        chosen.setdefault(
            attack.column, attack.model_copy(update={"records": attack.records or settings.records})
        )
    return Choice(tuple(chosen.values()), gradients)


@torch.no_grad()
def bim_works(model: Model, images: np.ndarray, context: Context) -> bool:
    """Whether `bim` changes the model's answers for these images, and with far less than random noise needs.

    A model that rounds its input or its scores has gradients, but they are zero or point nowhere.
    """
    pixels, target = to_tensor(images, context.device), Target(model, 0, 1, context.batch, context.device)
    answers = model(pixels)[0].argmax(-1)
    found = measure(Bim(), target, images, answers.cpu().numpy(), starts=images, inside=None, seed=0)
    signs = torch.randn(pixels.shape, generator=torch.Generator().manual_seed(0)).sign()
    noise = (2 * torch.tensor(found["score"]).view(-1, 1, 1, 1) * signs).to(pixels)
    by_chance = model((pixels + noise).clamp(0, 1))[0].argmax(-1) != answers
    return (found["unflipped"] | by_chance.cpu().numpy()).mean() <= MOST_FAILURES
