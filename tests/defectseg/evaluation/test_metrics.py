import numpy as np
import pytest
from sklearn import metrics

from defectseg.evaluation.metrics import confusion_matrix, score

NAMES = ("background", "a", "b", "absent", "only predicted", "never predicted")


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("seed", range(3))
def test_scores_match_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth = random.choice(np.uint8([0, 0, 0, 1, 2, 5, 255]), (40, 50))
    guess = random.choice(np.uint8([0, 1, 2, 4]), truth.shape)
    prediction = np.where((truth < 3) & (random.random(truth.shape) < 0.6), truth, guess)
    scores = score(confusion_matrix(truth, prediction, 6), NAMES)
    t, p = truth[truth != 255], prediction[truth != 255]
    present = [0, 1, 2, 4, 5]

    for mean, field, theirs in [
        ("miou", "iou", metrics.jaccard_score),
        ("f1", "f1", metrics.f1_score),
        ("precision", "precision", metrics.precision_score),
    ]:
        want = theirs(t, p, labels=present, average=None, zero_division=0)
        assert [getattr(scores.classes[NAMES[k]], field) for k in present] == pytest.approx(want)
        assert getattr(scores, mean) == pytest.approx(want.mean())
        assert getattr(scores, "foreground_" + mean) == pytest.approx(want[1:].mean())
        assert getattr(scores.classes["absent"], field) is None
    recall = metrics.recall_score(t, p, labels=[1, 2, 5], average="macro")
    assert scores.foreground_recall == pytest.approx(recall)
    assert scores.classes["only predicted"].recall is None
    assert scores.pixel_accuracy == pytest.approx(metrics.accuracy_score(t, p))
    balanced = pytest.approx(metrics.balanced_accuracy_score(t, p))
    assert (scores.mpa, scores.balanced_accuracy) == (balanced, balanced)
    mcc = np.mean([metrics.matthews_corrcoef(t == k, p == k) for k in present])
    assert scores.mean_mcc == pytest.approx(mcc)
    weighted = metrics.jaccard_score(t, p, average="weighted")
    assert scores.frequency_weighted_iou == pytest.approx(weighted)
    assert scores.importance_weighted_iou is None


def test_importance_weighted_iou():
    confusion = np.array([[90, 2, 0], [4, 6, 0], [0, 2, 8]])
    scores = score(confusion, NAMES[:3], importance=(0, 1, 0.5))
    assert scores.importance_weighted_iou == pytest.approx((6 + 0.5 * 8) / (14 + 0.5 * 10))


def test_counts_stay_exact_past_float32_and_scores_past_int64_products():
    truth = np.ones((4100, 4101), np.uint8)
    prediction = truth.copy()
    prediction[-1, -1] = 0
    assert confusion_matrix(truth, prediction, 2).tolist() == [[0, 0], [1, truth.size - 1]]
    small = np.array([[900, 30], [20, 50]])
    huge = score(small * 10**12, NAMES[:2])
    assert huge.mean_mcc == pytest.approx(score(small, NAMES[:2]).mean_mcc)


def test_the_last_of_255_classes_is_not_the_ignore_value():
    mask = np.uint8([[254, 255]])
    confusion = confusion_matrix(mask, np.full_like(mask, 254), 255)
    assert confusion[254, 254] == confusion.sum() == 1


def test_nothing_labelled_is_not_a_score():
    scores = score(np.zeros((2, 2), np.int64), NAMES[:2])
    assert scores.miou is scores.pixel_accuracy is scores.frequency_weighted_iou is None
