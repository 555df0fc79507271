"""Selection of the distance threshold above which an object is labeled `unknown`."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pcda.errors import require

MIN_DISTANCE = 1e-3
CANDIDATE_COUNT = 256  # Thresholds that are compared.
SMOOTHING = 0.05  # The standard deviation of the error that is assumed for each log distance.
FALSE_ACCEPT_COST = 2.0  # Relative to the cost of rejecting a known object.
MIN_MIXTURE_SAMPLES, MIN_KNOWN_SAMPLES = 50, 25
# The minimum distance between two modes, in standard deviations. A skewed distribution also splits
# into two components, but into a large upper one, which therefore needs a wider separation.
MIN_MINORITY_SEPARATION, MIN_SEPARATION = 2.5, 3.5
MAX_MINORITY_WEIGHT = 0.3


class ThresholdSamples(NamedTuple):
    """One-dimensional tensors of OOD distances. All but `simulated` may be empty.

    Attributes:
        simulated: Distances of held-out simulated scans.
        unlabeled: Distances of target clouds without a label or pseudo label.
        known: Distances of target clouds whose label or pseudo label is a class.
        unknown: Distances of target clouds whose label or pseudo label is `unknown`.
    """

    simulated: Tensor
    unlabeled: Tensor
    known: Tensor
    unknown: Tensor


@dataclass(frozen=True)
class RejectionPolicy:
    """The config's `model.reject`, which determines the distance threshold of the OOD detector.

    If some target clouds are labeled `unknown`, the threshold minimizes the errors on the labeled
    clouds. Otherwise it separates the two modes of the target's distances, or lies in the upper
    tail if there is only one mode.

    Args:
        kept: Without `unknown` labels, the minimum fraction of simulated scans that is accepted.
        spreads: The distance of the upper tail from the target's median, in robust standard
            deviations.
        margin: With `unknown` labels, a factor on the threshold. The network was trained on the
            labeled clouds, so new clouds of the same classes have larger distances.
    """

    kept: float = 0.99
    spreads: float = 5.0
    margin: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.kept <= 1, f"model.reject.kept must be from 0 to 1, not {self.kept}.")
        require(self.margin > 0, f"model.reject.margin must be positive, not {self.margin}.")

    def compute_threshold(self, samples: ThresholdSamples) -> Tensor:
        """Compute the distance threshold.

        Args:
            samples: Distances of simulated and target clouds.

        Returns:
            The threshold, as a scalar tensor.
        """
        if len(samples.unknown):
            known = next(
                each for each in (samples.known, samples.unlabeled, samples.simulated) if len(each)
            )
            return self.margin * _minimize_labeled_errors(known, samples.unknown)
        lower_bound = samples.simulated.quantile(self.kept).clamp_min(MIN_DISTANCE)
        if not len(samples.unlabeled):
            return lower_bound
        median = samples.unlabeled.median()
        robust_std = median - samples.unlabeled.quantile(0.16)  # OOD objects lie above the median.
        threshold = median + self.spreads * robust_std
        if (mode_boundary := _find_mode_boundary(samples.unlabeled)) is not None:
            threshold = threshold.clamp_max(mode_boundary)
        return threshold.maximum(lower_bound)


def _minimize_labeled_errors(known: Tensor, unknown: Tensor) -> Tensor:
    """Return the threshold with the lowest expected cost of false rejections and acceptances."""
    known, unknown = (each.clamp_min(MIN_DISTANCE).log().double() for each in (known, unknown))
    lowest, highest = known.median(), torch.cat([known, unknown]).max() + 3 * SMOOTHING
    steps = torch.linspace(0, 1, CANDIDATE_COUNT, dtype=known.dtype, device=known.device)
    candidates = lowest.lerp(highest, steps)[:, None]
    # Logistic tails put the threshold in the middle of a gap, however wide it is.
    false_rejections = ((known - candidates) / SMOOTHING).sigmoid().sum(1)
    false_acceptances = ((candidates - unknown) / SMOOTHING).sigmoid().sum(1)
    costs = false_rejections + FALSE_ACCEPT_COST * false_acceptances
    return candidates[costs.argmin(), 0].exp().float()


def _find_mode_boundary(distances: Tensor) -> float | None:
    """Return the boundary between two well-separated modes of the log distances, if they exist."""
    if len(distances) < MIN_MIXTURE_SAMPLES:
        return None
    from sklearn.mixture import GaussianMixture  # Prediction must not wait for this import.

    values = distances.clamp_min(MIN_DISTANCE).log().double().cpu()[:, None].numpy()
    if not values.std() > SMOOTHING:
        return None
    single = GaussianMixture(1).fit(values)
    mixture = GaussianMixture(2, covariance_type="tied", tol=1e-5, max_iter=1000, random_state=0)
    mixture.fit(values)
    means, weights = torch.from_numpy(mixture.means_[:, 0]), torch.from_numpy(mixture.weights_)
    known, unknown = means.argsort().tolist()
    variance, gap = mixture.covariances_.item(), means[unknown] - means[known]
    if weights[known] * len(values) < MIN_KNOWN_SAMPLES:
        return None
    is_minority = weights[unknown] < MAX_MINORITY_WEIGHT
    min_separation = MIN_MINORITY_SEPARATION if is_minority else MIN_SEPARATION
    if mixture.bic(values) >= single.bic(values) or gap < min_separation * variance**0.5:
        return None
    log_odds = (weights[known] / (FALSE_ACCEPT_COST * weights[unknown])).log()
    return float((means.mean() + variance * log_odds / gap).exp())
