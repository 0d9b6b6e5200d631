"""The built-in attacks, by name."""

from doubledip.attacks.art import Art
from doubledip.attacks.augment import Augment
from doubledip.attacks.base import Attack
from doubledip.attacks.bim import Bim
from doubledip.attacks.calibrated import Calibrated
from doubledip.attacks.distance import Distance
from doubledip.attacks.entropy import Entropy
from doubledip.attacks.gap import Gap
from doubledip.attacks.hsj import Hsj
from doubledip.attacks.lira import Lira
from doubledip.attacks.mentropy import Mentropy
from doubledip.attacks.noise import Noise
from doubledip.attacks.oslo import Oslo
from doubledip.attacks.repeat import Repeat
from doubledip.attacks.rmia import Rmia
from doubledip.attacks.span import Span
from doubledip.attacks.steal import Steal

ATTACKS: dict[str, type[Attack]] = {
    kind.name: kind
    for kind in (
        *(Gap, Bim, Hsj, Art, Noise, Repeat, Augment, Calibrated, Oslo, Distance, Steal),
        *(Entropy, Mentropy, Lira, Rmia, Span),
    )
}
