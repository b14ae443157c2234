"""Whether a difference between two candidates is more than chance would give."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist

LEVEL = 0.05
FEWEST_CASES = 6  # that must differ before chance_of() can be under LEVEL
EXACT_CASES = 60
SCALE = 120  # makes a difference a whole number, which keeps the exact distribution small


def chance_of(differences: Iterable[float]) -> float:
    """The two-sided p-value of a paired sign-flip test. Give one difference for each case.

    If the candidates are equal, each case's difference is as likely to have the other sign.
    """
    steps = [step for difference in differences if (step := round(difference * SCALE))]
    if not (observed := abs(sum(steps))):
        return 1
    if len(steps) > EXACT_CASES:
        spread = math.sqrt(sum(step**2 for step in steps))
        return min(1, 2 * NormalDist(0, spread).cdf(math.gcd(*steps) - observed))
    chances = {0: 1.0}
    for step in steps:
        before, chances = chances, defaultdict(float)
        for total, chance in before.items():
            chances[total + step] += chance / 2
            chances[total - step] += chance / 2
    return sum(chance for total, chance in chances.items() if abs(total) >= observed)


def chance_in_case(passed: int, trials: int, other_passed: int, other_trials: int) -> float:
    """Fisher's exact test, two-sided, of one case's repeats under two candidates."""
    passes = passed + other_passed
    ways = [
        math.comb(trials, mine) * math.comb(other_trials, passes - mine)
        for mine in range(min(trials, passes) + 1)
    ]
    return sum(count for count in ways if count <= ways[passed]) / sum(ways)
