"""Measurements against drawn shapes of known size."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import morphology

from defectseg.measurement import skeleton
from defectseg.measurement.defects import find_defects

T = np.linspace(0, 1, 1200)
CURVES = {
    "straight": np.c_[150 * T, 0 * T],
    "arc": 45 * np.c_[np.cos(3 * T), np.sin(3 * T)],
    "wave": np.c_[160 * T, 15 * np.sin(4 * np.pi * T)],
}
ANGLES = [0, 3, 22.5, 45, 61, 90, 107, 135, 158]


def draw(curve, width, degrees=0.0, square_ends=False):
    """The pixels within half the width of the curve, turned anticlockwise, and its length."""
    z = (curve @ (1, 1j)) * np.exp(1j * np.radians(degrees))
    points = np.c_[-z.imag, z.real]
    points += width + np.random.default_rng(int(degrees)).uniform(2, 3, 2) - points.min(0)
    shape = (points.max(0) + width + 3).astype(int)
    pixels = np.indices(shape).reshape(2, -1).T
    distance, nearest = KDTree(points).query(pixels, distance_upper_bound=width / 2)
    inside = np.isfinite(distance)
    if square_ends:
        inside &= (nearest > 0) & (nearest < len(points) - 1)
    return inside.reshape(shape).astype(np.uint8), np.abs(np.diff(z)).sum()


def crack_of(mask):
    [(defect, _)] = find_defects(mask)
    return defect.crack


@pytest.mark.parametrize("square_ends", [False, True])
@pytest.mark.parametrize("width", [3, 4, 5, 8, 15])
@pytest.mark.parametrize("curve", CURVES)
def test_length_and_width_at_any_angle(curve, width, square_ends):
    for degrees in ANGLES:
        mask, length = draw(CURVES[curve], width, degrees, square_ends)
        crack = crack_of(mask)
        assert crack.length == pytest.approx(length, rel=0.03), degrees
        assert crack.width_mean == pytest.approx(width, abs=0.5), degrees
        assert crack.width_mean <= crack.width_p95 <= crack.width_max < width + 1


@pytest.mark.parametrize("degrees", ANGLES)
def test_orientation(degrees):
    found = crack_of(draw(CURVES["straight"], 4, degrees)[0]).orientation
    assert 0 <= found < 180 and abs((found - degrees + 90) % 180 - 90) < 0.5


@pytest.mark.parametrize("width", [2, 3, 4, 5, 6, 11])
def test_a_rectangle_is_exact(width):
    for mask in (np.ones((width, 60), np.uint8), np.ones((60, width), np.uint8)):
        crack = crack_of(mask)
        assert (crack.length, crack.width_mean) == pytest.approx((60, width), rel=0.005)


def test_a_ring_has_its_circumference():
    mask, length = draw(30 * np.c_[np.cos(2 * np.pi * T), np.sin(2 * np.pi * T)], 5)
    assert crack_of(mask).length == pytest.approx(length, rel=0.01)


@pytest.mark.parametrize("degrees", [0, 30, 45])
def test_spurs_and_pinholes_add_no_length(degrees):
    mask, length = draw(2 * CURVES["straight"], 7, degrees)
    mask = np.pad(mask, 10)
    centre = np.array(ndimage.center_of_mass(mask)[::-1])
    along = np.array([np.cos(np.radians(degrees)), -np.sin(np.radians(degrees))])
    for index, offset in enumerate(range(-130, 131, 13)):
        foot = centre + offset * along
        tip = foot + (-1) ** index * (6 + index % 5) * np.array([along[1], -along[0]])
        cv2.line(mask, np.rint(foot).astype(int), np.rint(tip).astype(int), 1, 1 + index % 2)
        mask[tuple(np.rint(foot + 6 * along).astype(int)[::-1])] = 0
    assert crack_of(mask).length == pytest.approx(length, rel=0.02)


def test_branches_add_length_and_their_junction_no_width():
    mask = np.zeros((200, 300), np.uint8)
    mask[97:104, 20:280] = mask[40:160, 147:154] = 1
    crack = crack_of(mask)
    assert crack.length == pytest.approx(260 + 120, rel=0.01)
    assert crack.width_max == pytest.approx(7, abs=0.5)


def test_the_widest_stretch_shows_in_the_maximum_and_not_the_percentile():
    mask = np.zeros((40, 620), np.uint8)
    mask[18:22, 10:610] = mask[14:26, 300:316] = 1
    crack = crack_of(mask)
    assert (crack.width_p95, crack.width_max) == pytest.approx((4, 12), abs=0.3)
    assert crack.width_mean == pytest.approx(mask.sum() / 600, abs=0.1)


def test_a_tapering_crack_is_measured_to_its_tips():
    y, x = np.indices((30, 320))
    mask = (abs(y - 15) <= 5 * (1 - abs(x - 160) / 150)).astype(np.uint8)
    assert crack_of(mask).length == pytest.approx(300, rel=0.01)


def test_hairlines_are_measured_and_flagged():
    for mask, length in [(np.ones((1, 100)), 100), (np.eye(100), 141), (np.ones((80, 2)), 80)]:
        crack = crack_of(mask.astype(np.uint8))
        assert crack.too_thin and crack.length == pytest.approx(length, rel=0.02)
    assert not crack_of(np.ones((3, 100), np.uint8)).too_thin


def test_patches_have_no_length():
    for mask in (morphology.disk(30), np.ones((40, 70)), np.ones((1, 1)), morphology.star(20)):
        assert crack_of(mask.astype(np.uint8)) is None


def blobs(seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), seed % 4)
    return np.digitize(field / field.std(), [0, 1]).astype(np.uint8)


@pytest.mark.parametrize("seed", range(8))
def test_thinning_equals_scikit_image(seed):
    shape = np.pad(blobs(seed) > 0, 1)
    thinned = shape.astype(np.uint8)
    skeleton.thin(thinned, np.flatnonzero(shape & ~ndimage.binary_erosion(shape)))
    np.testing.assert_array_equal(thinned, morphology.thin(shape))


@pytest.mark.parametrize("seed", range(8))
def test_defects_are_the_components_that_scipy_finds(seed):
    mask, confidence = blobs(seed), np.random.default_rng(0).random((50, 60))
    mask[:3] = 255
    expected = {}
    for index in (1, 2):
        labels, _ = ndimage.label(mask == index, np.ones((3, 3)))
        for label, (y, x) in enumerate(ndimage.find_objects(labels), 1):
            box = x.start, y.start, x.stop - x.start, y.stop - y.start
            expected[index, box, (labels == label).sum()] = confidence[labels == label].mean()
    defects = [defect for defect, _ in find_defects(mask, confidence)]
    assert {(d.class_index, d.box, d.area): d.confidence for d in defects} == pytest.approx(
        expected
    )
    for defect in (defect for defect in defects if defect.crack):
        assert 0 < defect.crack.width_mean <= defect.crack.width_max < 50
        assert 0 < defect.crack.length < 1.5 * defect.area
