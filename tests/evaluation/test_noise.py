import random

import pytest

from agents_app.evaluation import noise


def test_known_values():
    assert noise.chance_of([1] * 5 + [0] * 50) == pytest.approx(2 / 32)
    assert noise.chance_of([-1] * noise.FEWEST_CASES) == pytest.approx(2 / 64)
    assert noise.chance_of([]) == noise.chance_of([0.5, -0.5]) == 1
    # Sixty heads in a hundred tosses, and the lady who tasted tea.
    assert noise.chance_of([1] * 60 + [-1] * 40) == pytest.approx(0.0569, abs=0.001)
    assert noise.chance_in_case(4, 4, 0, 4) == pytest.approx(2 / 70)
    assert noise.chance_in_case(1, 4, 3, 4) == pytest.approx(34 / 70)


def called_different(cases, repeats, gap, rounds=300):
    """Cases vary in difficulty, and suit one candidate or the other, so repeats are correlated."""
    dice = random.Random(cases)

    def rate(chance):
        chance += dice.uniform(-0.2, 0.2)
        return sum(dice.random() < chance for _ in range(repeats)) / repeats

    def differences():
        chances = [dice.uniform(0.2, 0.8 - gap) for _ in range(cases)]
        return [rate(chance + gap) - rate(chance) for chance in chances]

    return sum(noise.chance_of(differences()) < noise.LEVEL for _ in range(rounds)) / rounds


@pytest.mark.full
@pytest.mark.parametrize(("cases", "repeats"), [(10, 20), (30, 3), (200, 1)])
def test_equal_candidates_are_rarely_called_different_and_a_gap_is_found(cases, repeats):
    assert called_different(cases, repeats, gap=0) <= 0.07
    assert called_different(cases, repeats, gap=0.4) >= 0.9
