"""Settings for the data, its augmentation and Dynamic Label Injection."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt

from input_pipeline.errors import UserError

Probability = Annotated[float, Ge(0), Le(1)]
MaskEncoding = Literal["auto", "indices", "binary", "inverted"]


@dataclass
class AugmentConfig:
    """The defaults are mild, and safe for any photos of a surface."""

    enabled: bool = True
    """False leaves plain crops, placed at random."""
    flip: Probability = 0.5
    """Chance of a left-right flip."""
    quarter_turn: Probability = 0.75
    """Chance of a turn by 90, 180 or 270 degrees."""
    rotate: Probability = 0.0
    """Chance of a free rotation."""
    rotate_degrees: tuple[float, ...] = (30.0, 50.0)
    """One of these limits is drawn, then an angle between minus and plus that limit."""
    scale: Probability = 0.5
    """Chance of a zoom."""
    scale_limit: Annotated[float, Ge(1), Le(4)] = 1.25
    """The zoom lies between this factor and its inverse."""
    perspective: Probability = 0.0
    """Chance of a change of viewpoint."""
    perspective_shift: Annotated[float, Ge(0), Le(0.2)] = 0.08
    """How far each corner moves at most, as a share of the side."""
    elastic: Probability = 0.0
    """Chance of a smooth local distortion."""
    elastic_shift: Annotated[float, Ge(0), Le(0.04)] = 0.015
    """The distortion's standard deviation, as a share of the side."""
    equalise: Probability = 0.0
    """Chance of histogram equalisation."""
    colour: Probability = 0.5
    """Chance of a change in brightness, contrast and white balance."""
    colour_strength: Annotated[float, Ge(0), Le(0.8)] = 0.15
    """The largest relative change in brightness and contrast."""
    defect_crops: Probability = 0.5
    """Share of crops that are placed on a defect, its class drawn evenly from the photo's."""

    @classmethod
    def paper(cls) -> "AugmentConfig":
        """FORTRESS Section V-A. The paper names the steps; the chances are ours."""
        return cls(
            quarter_turn=0.0,
            rotate=0.5,
            scale=0.0,
            perspective=0.3,
            elastic=0.3,
            equalise=0.2,
            colour=0.0,
        )

    def __post_init__(self) -> None:
        if self.rotate and not self.rotate_degrees:
            raise UserError("data.augment.rotate_degrees is empty: give a limit such as (30,).")


@dataclass
class InjectionConfig:
    """Dynamic Label Injection (Caruso et al. 2024), as in FORTRESS Section V-A."""

    enabled: bool = False
    """Whether defects of the batch's rarest classes are placed on its defect-free images."""
    probability: Probability = 1.0
    """Chance that a defect-free image receives a defect."""
    poisson: Probability = 0.5
    """Share of defects that are Poisson-blended. The others are cut and pasted."""
    background_share: Annotated[float, Ge(0), Lt(1)] = 0.05
    """Share of a batch kept defect-free for injection, by background-only crops where the set
    has too few defect-free photos. FORTRESS has 155 such crops among 3,106 images."""


@dataclass
class DataConfig:
    path: str = ""
    """The data's folder. Layout, mask encoding, classes and splits are read from it."""
    name: Literal["folder", "synthetic", "csdd", "s2ds", "bcl", "crackforest", "magnetic_tile"] = (
        "folder"
    )
    """Your own folder, generated images, or a published set."""
    image_size: Annotated[int, Ge(16), Le(8192)] = 256
    """The side of a training image, and of the tiles that photos are predicted in."""
    fit: Literal["crop", "resize"] = "crop"
    """Whether photos are cropped (after shrinking by `scale`), or resized whole."""
    classes: tuple[str, ...] = ()
    """Names by index, background first. Empty takes them from the data."""
    val_fraction: Annotated[float, Gt(0), Lt(1)] = 0.15
    """Share for validation, where the data has no such split."""
    test_fraction: Annotated[float, Ge(0), Lt(1)] = 0.15
    """Share for testing, where the data has no splits at all."""
    split_seed: Annotated[int, Ge(0)] = 0
    """Seeds the splits, which do not depend on the run's seed."""
    train_fraction: Annotated[float, Gt(0), Le(1)] = 1.0
    """Share of the training split that is used. A smaller share is a subset of a larger one."""
    max_images: Annotated[int, Ge(0)] = 0
    """Use a seeded sample of this many photos. 0 uses all."""
    synthetic_images: Annotated[int, Ge(3)] = 600
    """How many images `name="synthetic"` generates, over all splits."""
    workers: Annotated[int, Ge(0)] = 0
    """How many batches are prepared at once. 0 chooses from the number of cores."""
    worker_kind: Literal["thread", "process"] = "thread"
    """Processes avoid Python's global lock, but a script then needs a `__main__` guard."""
    layout: Literal["auto", "masks", "coco", "labelme", "yolo", "arrays"] = "auto"
    """Which labels to read."""
    images: str = ""
    """The folder or array file of photos, relative to `path`. Set it with `masks`."""
    masks: str = ""
    """The folder or array file of masks, relative to `path`. Set it with `images`."""
    mask_suffix: str = ""
    """What a mask's name adds to its photo's, where that is not a usual one such as "_mask"."""
    mask_encoding: MaskEncoding = "auto"
    """Class indices, light defects on dark ("binary"), or dark defects on light ("inverted")."""
    mask_values: tuple[int | str, ...] = ()
    """The mask value of each class, background first: 128, "#ff0000", or "3|4" for several."""
    ignore_values: tuple[int | str, ...] = ()
    """Mask values that mean "not labelled"."""
    labels_drawn_on: Literal["auto", "upright", "stored"] = "auto"
    """Whether the labelling tool turned photos by their EXIF orientation, or showed them raw."""
    unlabelled: Literal["skip", "background"] = "skip"
    """Photos without a label are left out and reported, or taken as defect-free."""
    group_pattern: str = ""
    """A regular expression. Photos whose names give the same match (or the same first group)
    stay in one split. Empty recognises videos, crops and copies by the usual names."""
    skip_faulty: bool = False
    """Leave out and report corrupt or mismatched pairs, instead of stopping."""
    scan_all: bool = False
    """Check every file before training, even in a set so large that a sample is the default."""
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    injection: InjectionConfig = field(default_factory=InjectionConfig)
    scale: Annotated[float, Ge(1 / 64), Le(1)] = 1.0
    """Photos are shrunk by this factor before they are cropped, in training and in prediction."""
    balance: Probability = 0.0
    """Share of images that are cut around a defect from anywhere in the training split. A class
    is drawn by the square root of its number of photos, so rare ones are seen more."""

    @property
    def shrink(self) -> float:
        """`scale`, where it applies."""
        return self.scale if self.fit == "crop" else 1.0

    def __post_init__(self) -> None:
        if self.val_fraction + self.test_fraction >= 1:
            raise UserError("data.val_fraction and data.test_fraction must add up to less than 1.")
        if self.classes and not 2 <= len(set(self.classes)) == len(self.classes) <= 255:
            raise UserError(
                "data.classes needs 2 to 255 different names, background first, "
                "such as ('background', 'crack')."
            )
        wanted = len(self.classes) or max(2, len(self.mask_values))
        if self.mask_values and len(self.mask_values) != wanted:
            raise UserError("data.mask_values needs one value for each class, background first.")
        if bool(self.images) != bool(self.masks):
            raise UserError("Set data.images and data.masks together.")
        try:
            re.compile(self.group_pattern)
        except re.error as error:
            raise UserError(f"data.group_pattern is no regular expression: {error}.") from None
