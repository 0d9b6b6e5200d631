"""A linear head on frozen features, fitted from noisy sums alone.

The noise moves a logit by the same amount however many features there are, so accuracy depends on how much of
a record's allowed length tells its class. Each step below removes something that does not, and pays for what
it learns from the budget. The settings were chosen on public datasets, and never look at the user's records.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from doubledip.defenses.privacy.sums import PrivateSums

#: Shares of the budget: for the number of units, for the classes' sizes, and for the features' centre.
COUNT_SHARE, CLASS_SHARE, CENTRE_SHARE = 0.01, 0.02, 0.12
#: After a first estimate, the centre is moved towards the records by steps of these lengths.
CENTRE_STEPS = (0.4, 0.25, 0.15)
#: For the centre, classes are weighed down to the smallest one's size. With two classes that is at least
#: so many units, and so many deviations of the noise; with more classes, more.
FEWEST_UNITS, FEWEST_DEVIATIONS = 30, 15
#: Layout features are left out below this many units a class per deviation of the noise. From there their
#: weight rises evenly, to LAYOUT_WEIGHT at twice as many.
LAYOUT_FROM, LAYOUT_WEIGHT = 50, 2.0
#: Public images keep about this many principal components, or one for each class if that is more.
COMPONENTS = 20
STEPS = 40
#: A record whose error is longer than this counts fully, and one with a shorter error in proportion.
FULL_ERROR = 0.4
#: The learning rate lets the noise of all the steps move a logit about this far.
DRIFT = 0.7
#: Plain descent is stable up to this rate. Momentum allows up to ten times as much.
STABLE_RATE = 6.0


def fit_head(
    features: Tensor, targets: Tensor, sums: PrivateSums, layout: int = 0, public: Tensor | None = None
) -> Tensor:
    """The weights [C, D] of a head without bias, from `features` [N, D] and one-hot `targets` [N, C].

    The last `layout` features describe the image's layout. `public` holds features that need no protection.
    """
    classes, sizes = targets.shape[1], _class_sizes(targets, sums)
    emphasis = torch.ones(features.shape[1])
    if layout:
        plenty = float(sizes.mean()) / sums.noise / LAYOUT_FROM - 1
        emphasis[-layout:] = LAYOUT_WEIGHT * min(max(plenty, 0), 1)
    used = emphasis > 0
    features = normalize((features * emphasis)[:, used])
    if public is None:
        centre = _centre(features, targets, sizes, sums)
        head = _without(centre, _descend(_without(centre, features), targets, sizes, sums))
    else:
        components = _components(normalize((public * emphasis)[:, used]), max(COMPONENTS, classes))
        head = _descend(features @ components, targets, sizes, sums) @ components.T
    # All the maps above are linear, and a vector's length changes no label, so they fold into the head.
    whole = torch.zeros(classes, len(emphasis))
    whole[:, used] = head
    return whole * emphasis


def _class_sizes(targets: Tensor, sums: PrivateSums) -> Tensor:
    """About how many units each class has."""
    ones = torch.ones(len(targets), 1)
    total = float(sums.release(ones, ones, ones[:, 0], COUNT_SHARE))
    total = max(total, 2 * sums.deviation(COUNT_SHARE))
    sizes = sums.release(targets, ones, ones[:, 0], CLASS_SHARE)[:, 0]
    # Differences between the classes are believed only as far as the noise cannot explain them.
    belief = (1 - 2 * sums.deviation(CLASS_SHARE) ** 2 / sizes.var()).clamp(min=0)
    return (total / len(sizes) + belief * (sizes - sizes.mean())).clamp(min=1)


def _centre(features: Tensor, targets: Tensor, sizes: Tensor, sums: PrivateSums) -> Tensor:
    """The direction that the classes' features have in common."""
    fewest = max(FEWEST_UNITS, FEWEST_DEVIATIONS * sums.noise) * math.sqrt(len(sizes) / 2)
    class_weights = (sizes.min().clamp(min=fewest) / sizes).clamp(max=1)
    weights, count = targets @ class_weights, sizes @ class_weights
    ones, share = torch.ones(len(features), 1), CENTRE_SHARE / (1 + len(CENTRE_STEPS))
    centre = normalize(sums.release(ones, features, weights, share))[0]
    for step in CENTRE_STEPS:
        pull = sums.release(ones, normalize(_without(centre, features)), weights, share) / count
        centre = normalize(centre + step * pull)[0]
    return centre


def _without(direction: Tensor, vectors: Tensor) -> Tensor:
    return vectors - torch.outer(vectors @ direction, direction)


def _components(public: Tensor, kept: int) -> Tensor:
    """A map [D, K] onto the principal components of `public`, which evens out half of their spread."""
    centred = _without(normalize(public.mean(0), dim=0), public)
    _, spreads, directions = torch.linalg.svd(centred, full_matrices=False)
    spreads = spreads.clamp(min=1e-4 * spreads[0])
    # The weaker components fade out gradually.
    fading = 1 / (1 + (spreads[min(kept, len(spreads) - 2)] / spreads) ** 8)
    components = directions.T * fading / spreads.sqrt()
    return components / (public @ components).norm(dim=1).mean()


def _descend(features: Tensor, targets: Tensor, sizes: Tensor, sums: PrivateSums) -> Tensor:
    """Full-batch gradient descent on the cross-entropy, from zero, with all that is left of the budget.

    Adding the log of the classes' sizes to the logits in training, and leaving it out afterwards, treats the
    classes alike (Menon et al. 2021). Weighing the large classes down would instead lose signal to the noise.
    """
    features, share, count = normalize(features), sums.remaining / STEPS, float(sizes.sum())
    rate = min(DRIFT * count / (sums.deviation(share) * math.sqrt(STEPS)), 10 * STABLE_RATE)
    head = velocity = torch.zeros(targets.shape[1], features.shape[1])
    for _ in range(STEPS):
        errors = targets - (features @ head.T + sizes.log()).softmax(1)
        gradient = sums.release(errors / FULL_ERROR, features, torch.ones(len(features)), share) / count
        velocity = velocity.lerp(gradient, min(1, STABLE_RATE / rate))
        head = head + rate * velocity
    return head
