"""Which records is a linear head made of?

Gradient descent leaves a head as a weighted sum of its training records' features: `W = Aᵀ F + noise`, where
a non-member's row of `A` is zero. The noise stands for the initial weights, for rounding, and for members
that the attacker does not hold.

With no more candidates than features this is least squares. With more, many `A` fit, so the rows get a prior:
half of them are zero, and the others depend on the record's label and on the head's confidence in it.
Expectation propagation (Minka 2001) approximates the posterior, and the prior and the size of the noise are
learnt on the way, from the weights alone.
"""

from doubledip.lazy import Tensor, functional, torch

#: The most rounds. They end sooner once the candidates' chances change by less than SETTLED on average.
ROUNDS, SETTLED = 30, 1e-5
#: The share of each round's update that is taken. Full updates oscillate.
DAMPING = 0.6
#: The prior has a mean and a variance for this many levels of confidence, in the true class and in others.
LEVELS = 8
#: Members' rows differ in size, so the prior is a mixture with its variances scaled by each of these.
SCALES = (0.1, 0.5, 2.0, 8.0)
#: A round inverts one matrix for each class. With more classes than this, several share a matrix.
MOST_MATRICES = 16
#: The variance of the noise at the start, and the least that float64 can resolve, for weights of variance 1.
FIRST_NOISE, LEAST_NOISE = 1e-3, 1e-10
#: A matrix whose largest eigenvalue is at most this many times its least is inverted in float32.
WELL_CONDITIONED = 1e4


def membership_odds(features: Tensor, weight: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """Each candidate's log-odds [N] of being part of `weight` [C, D], given its `features` [N, D]."""
    features, weight, level = _equations(features.double(), weight.double(), logits.double(), labels)
    if not (features.any() and weight.any()):
        return features.new_zeros(len(features))
    features = features / features.square().sum(1).mean().sqrt()
    system = _System(features, weight / weight.square().mean().sqrt())
    # The rows' prior is replaced by a normal for each entry, which every round fits again.
    mean, variance = torch.zeros_like(level, dtype=torch.float64), system.first_variances()
    prior, chances = _Prior(level, float(variance.mean())), torch.zeros_like(mean[:, 0])
    for _ in range(ROUNDS):
        seen, error = system.leave_one_out(mean, variance)
        odds, posterior_mean, posterior_variance = prior.update(seen, error)
        chances, before = odds.sigmoid(), chances
        if (chances - before).abs().mean() < SETTLED:
            break
        posterior_variance = posterior_variance.clamp(1e-9 * error, 0.9 * error)
        wanted = system.shared(1 / (1 / posterior_variance - 1 / error))
        mean = mean.lerp(posterior_mean + wanted * (posterior_mean - seen) / error, DAMPING)
        variance = variance.lerp(wanted, DAMPING)
    return odds


def _equations(features: Tensor, weight: Tensor, logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """The features, the weights without what all classes share, and the level [N, C] of each entry of `A`."""
    own = functional.one_hot(labels, len(weight)).bool()
    confidence = logits.log_softmax(1)
    # The true class's probability rounds to 1, so it is measured against the other classes.
    confidence[own] = logits[own] - logits.masked_fill(own, -torch.inf).logsumexp(1)
    steps = torch.arange(1, LEVELS).to(logits)
    level = torch.empty_like(own, dtype=torch.int64)
    level[own] = torch.bucketize(confidence[own], _quantiles(confidence[own], steps / LEVELS))
    # Most wrong classes have no chance, so their levels are finest at the top.
    level[~own] = LEVELS + torch.bucketize(confidence[~own], _quantiles(confidence[~own], 1 - 0.57**steps))
    if len(weight) == 2:  # Two classes have one boundary, which members push from opposite sides.
        return features * (2 * labels - 1)[:, None], weight[1:] - weight[:1], level[own][:, None]
    return features, weight - weight.mean(0), level


def _quantiles(values: Tensor, shares: Tensor) -> Tensor:
    return values.sort().values[(shares * (len(values) - 1)).long()]


class _System:
    """The equations `W = Aᵀ F + noise`, in a basis of the candidates' span."""

    def __init__(self, features: Tensor, weight: Tensor) -> None:
        basis = torch.linalg.qr(features.T).Q
        self.features, self.weight = features @ basis, weight @ basis
        self._rounded, self._squared_lengths = self.features.float(), self.features.square().sum(1)
        #: What lies outside the span is all noise: its sum of squares, and its number of values.
        self.outside = (weight - self.weight @ basis.T).square().sum(), weight.numel() - self.weight.numel()
        self.noise = FIRST_NOISE
        self.groups = torch.arange(len(weight), device=weight.device).tensor_split(
            min(len(weight), MOST_MATRICES)
        )

    def first_variances(self) -> Tensor:
        """[N, C], all equal to the variance of a ridge solution's entries."""
        records, width = self.features.shape
        rows = self.features @ self._precision(self.features.new_ones(records))[0] @ self.weight.T
        return torch.full_like(rows, float(rows.square().mean()) * records / width + 1e-30)

    def shared(self, variance: Tensor) -> Tensor:
        """`variance` [N, C], averaged over the classes that share a matrix."""
        return torch.cat(
            [variance[:, group].mean(1, True).expand(-1, len(group)) for group in self.groups], 1
        )

    def leave_one_out(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """What the weights say of each entry of `A` if all the other entries are as given: [N, C] values, and
        the variances of their errors. It also moves the noise towards its most likely size (MacKay 1992)."""
        seen, error = torch.empty_like(mean), torch.empty_like(mean)
        misfit, expected = self.outside[0] / self.noise**2, self.outside[1] / self.noise
        for group in self.groups:
            precision, information = self._precision(variance[:, group[0]])
            residual = precision @ (self.weight[group].T - self.features.T @ mean[:, group])
            seen[:, group] = mean[:, group] + self.features @ residual / information
            error[:, group] = (1 / information - variance[:, group]).clamp(min=1e-6 / information)
            misfit, expected = misfit + residual.square().sum(), expected + len(group) * precision.trace()
        self.noise = max(self.noise * float(misfit / expected), LEAST_NOISE)
        return seen, error

    def _precision(self, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse covariance P of one class's weights, and `f · P f` [N, 1] for each candidate."""
        from doubledip.models.inference import linear

        trace = float(variance @ self._squared_lengths)
        features = self._rounded if trace < WELL_CONDITIONED * self.noise else self.features
        scaled = (features * variance.sqrt().to(features)[:, None]).T
        covariance = linear(scaled, scaled)
        covariance.diagonal().add_(self.noise + 1e-14 * trace)
        precision = torch.cholesky_inverse(torch.linalg.cholesky(covariance))
        information = (linear(features, precision) * features).sum(1, True)
        return precision.double(), information.double().clamp(min=1e-30)


class _Prior:
    """A row is zero with probability 1/2. Otherwise it has one of the SCALES, and normal entries."""

    def __init__(self, level: Tensor, first_variance: float) -> None:
        self.level = level
        self.scales = torch.tensor(SCALES, dtype=torch.float64, device=level.device)[:, None, None]
        self.shares = torch.full_like(self.scales[:, 0], 1 / len(SCALES))
        self.mean = self.scales.new_zeros(2 * LEVELS)
        self.variance = torch.full_like(self.mean, 2 * first_variance)

    def update(self, seen: Tensor, error: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-odds of not being zero, and the entries' posterior means and variances.

        It also fits the prior to that posterior, which is one step of expectation maximisation.
        """
        root = self.scales.sqrt()
        mean, variance = root * self.mean[self.level], self.scales * self.variance[self.level]
        as_member = _log_normal(seen - mean, error + variance) + self.shares.log()
        odds = as_member.logsumexp(0) - _log_normal(seen, error)
        # [scales, N, C]: the chance of each scale, and the entry's mean and variance under it.
        chance = (as_member.softmax(0) * odds.sigmoid())[..., None].expand_as(mean)
        mean = (seen * variance + mean * error) / (variance + error)
        variance = variance * error / (variance + error)

        def by_level(values: Tensor) -> Tensor:
            sums = torch.stack([(chance * values).sum(0), chance.sum(0)])
            total, count = torch.stack(
                [(sums * (self.level == each)).sum((1, 2)) for each in range(2 * LEVELS)], 1
            )
            return total / (count + 1e-9)

        self.mean = by_level(mean / root)
        self.variance = by_level((mean / root - self.mean[self.level]) ** 2 + variance / self.scales) + 1e-30
        counts = chance[..., 0].sum(1, True) + 1
        self.shares = counts / counts.sum()
        overall = (chance * mean).sum(0)
        return odds, overall, (chance * (mean**2 + variance)).sum(0) - overall**2


def _log_normal(values: Tensor, variance: Tensor) -> Tensor:
    """The log-density of each row, but for a constant."""
    return -(values**2 / variance + variance.log()).sum(-1) / 2
