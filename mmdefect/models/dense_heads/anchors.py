"""Anchors that are fitted to the data, and saved with the weights."""

from typing import Any

import torch
from torch import Tensor, nn

BASE_SIDE = 640  # what configured anchors refer to


class FittedAnchors(nn.Module):
    """For a head with a `YOLOAnchorGenerator`."""

    prior_generator: Any
    featmap_strides: Any
    priors_base_sizes: Tensor  # (levels, priors, 2), in strides

    def store_anchors(self) -> None:
        sizes = self.get_base_anchors(BASE_SIDE) / torch.tensor(self.featmap_strides)[:, None, None]
        self.register_buffer('priors_base_sizes', sizes, persistent=True)

    def get_base_anchors(self, side: int) -> Tensor:
        """The (levels, priors, 2) configured anchors, scaled to an input of this side."""
        return torch.tensor(self.prior_generator.base_sizes).float() * side / BASE_SIDE

    def set_anchors(self, anchors: Tensor) -> None:
        """Use (levels, priors, 2) widths and heights in input pixels."""
        strides = anchors.new_tensor(self.featmap_strides)[:, None, None]
        self.priors_base_sizes.copy_(anchors / strides)
        self._update_prior_generator()

    def _update_prior_generator(self) -> None:
        generator = self.prior_generator
        generator.base_anchors = [
            generator.gen_single_level_base_anchors((sizes * stride).tolist(), centre)
            for sizes, stride, centre in zip(
                self.priors_base_sizes, self.featmap_strides, generator.centers, strict=True
            )
        ]
        self.featmap_sizes = None  # drops the cached priors

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._update_prior_generator()
