"""CCSN Table 9: 2,000 photos of the Bridge Crack Library, with Section 4.1's recipe.

    defectseg train --config=ccsn_bcl --config.data.path=DIR

BCL comes from doi:10.7910/DVN/RURXSH. The paper does not list its sample, and its mIoU of 0.8209
(background included) is not reproduced here.
"""

from defectseg import Config, load_config


def get_config() -> Config:
    return load_config("ccsn_ccd", {"data.name": "bcl", "data.max_images": 2000})
