import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from defectseg.training.threshold import THRESHOLDS, choose, confusions


@pytest.mark.parametrize("k", [2, 4])
def test_each_matrix_is_that_of_the_background_odds_moved_by_its_threshold(k):
    random = np.random.default_rng(k)
    probabilities = random.dirichlet(np.ones(k), (300, 7)).astype(np.float32)
    truth = random.choice(np.uint8([*range(k), 255]), (300, 7))
    labelled = truth != 255
    for threshold, matrix in zip(THRESHOLDS, confusions(truth, probabilities), strict=True):
        moved = probabilities * [threshold / (1 - threshold), *[1] * (k - 1)]
        expected = confusion_matrix(truth[labelled], moved.argmax(-1)[labelled], labels=range(k))
        np.testing.assert_array_equal(matrix, expected)


@pytest.mark.parametrize(
    ("sound", "defect", "reach", "expected"),
    [(0.1, 0.32, 0.4, 0.3), (0.72, 0.9, 0.4, 0.75), (0.1, 0.9, 0.4, 0.5), (0.1, 0.32, 0.1, 0.5)],
)
def test_the_threshold_moves_no_further_than_it_must_or_may(sound, defect, reach, expected):
    truth = np.uint8([[0, 0, 0, 1]])
    p = np.where(truth, defect, sound)
    matrices = confusions(truth, np.stack([1 - p, p], -1))
    threshold, scores = choose(matrices, ("background", "crack"), reach)
    assert threshold == expected
    assert scores.foreground_f1 == (sound < threshold < defect)
