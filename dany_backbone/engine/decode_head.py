"""Our Mask2Former as a decode head of mmsegmentation's EncoderDecoder."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..encoder import Features, FeatureSpec
from ..errors import DanyError
from ..model import build_head
from ..ops import resize
from ..registry import MODELS
from .host_checkpoints import guard_host_checkpoints


@MODELS.register_module()
class Mask2FormerHead(nn.Module):
    """Gives the head the methods that EncoderDecoder calls. It needs neither mmdet nor mmcv's compiled operators.

    Args:
        in_channels: The width of each map that the backbone or neck returns.
        num_classes: How many classes there are, counting the background if it is one.
        strides: The stride of each map; 14 for all four, if our backbone feeds this head with no neck.
        ignore_index: The label of pixels that do not count, padding among them.
        **options: Those of `dany_heads.mask2former.Mask2FormerHead`.
    """

    align_corners = False

    def __init__(
        self,
        in_channels: Sequence[int],
        num_classes: int,
        strides: Sequence[int] = (4, 8, 16, 32),
        ignore_index: int = 255,
        **options: Any,
    ) -> None:
        super().__init__()
        guard_host_checkpoints()
        if isinstance(in_channels, int) or len(in_channels) != len(strides):
            raise DanyError(f"in_channels={in_channels} must list one width for each of strides={list(strides)}.")
        if num_classes < 2:
            # mmseg would take one channel for a logit, and call every pixel foreground.
            raise DanyError(f"num_classes={num_classes} must be 2 or more. Count the background as a class.")
        self.num_classes = self.out_channels = num_classes
        self.ignore_index = ignore_index
        self.spec = FeatureSpec(tuple(in_channels), tuple(strides))
        self.head = build_head(self.spec, "mask2former", num_classes=num_classes, **options)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        """Class scores, for tools that give no image size, such as FLOP counters."""
        height, width = features[0].shape[-2:]
        stride = self.spec.strides[0]
        return self.head(self._checked(features), (height * stride, width * stride))

    def loss(self, features: Sequence[Tensor], data_samples: Sequence[Any], train_cfg: Any = None) -> dict[str, Tensor]:
        labels = torch.cat([sample.gt_sem_seg.data for sample in data_samples]).long()
        labels = labels.masked_fill(labels == self.ignore_index, -1)
        if (highest := int(labels.max())) >= self.num_classes:
            sample = data_samples[int(labels.flatten(1).amax(1).argmax())]
            raise DanyError(
                f"{sample.get('seg_map_path', 'A label map')}: holds the label {highest}, "
                f"but num_classes={self.num_classes} and ignore_index={self.ignore_index}."
            )
        return self.head.loss(self._checked(features), labels)

    def predict(self, features: Sequence[Tensor], metas: Sequence[Mapping[str, Any]], test_cfg: Any = None) -> Tensor:
        """Class scores at the size of the backbone's input."""
        shape = metas[0]["img_shape"]
        # mmseg marks a sliding window by putting a torch.Size here, and leaves pad_shape at the whole image's.
        height, width = (shape if isinstance(shape, torch.Size) else metas[0].get("pad_shape", shape))[:2]
        return resize(self.head(self._checked(features), (height, width)), (height, width), self.align_corners)

    def _checked(self, features: Sequence[Tensor]) -> Sequence[Tensor]:
        # With the wrong strides the head would run all the same, on one coarse scale.
        if isinstance(features, Features) and len(set(self.spec.strides)) > 1:
            raise DanyError("Straight after DepthAnythingViT, give Mask2FormerHead strides=[14, 14, 14, 14].")
        return features
