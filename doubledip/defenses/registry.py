"""The built-in defenses, by name."""

from doubledip.defenses.base import Defense
from doubledip.defenses.crossfit import Crossfit
from doubledip.defenses.dp import DP
from doubledip.defenses.hamp import Hamp
from doubledip.defenses.none import NoDefense
from doubledip.defenses.penalty import L1, L2
from doubledip.defenses.relaxloss import RelaxLoss
from doubledip.defenses.selena import Selena

DEFENSES: dict[str, type[Defense]] = {
    kind.name: kind for kind in (NoDefense, L1, L2, DP, Selena, Hamp, RelaxLoss, Crossfit)
}
