"""The encoder as a backbone of mmsegmentation and mmdetection, and the pyramid as a neck."""

import inspect
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from torch import Tensor

from .. import encoder
from ..errors import DanyError
from ..registry import MODELS
from ..weights.loading import File, load_encoder
from ..weights.records import RECORDS
from ..weights.tensor_files import read_tensors
from .host_checkpoints import guard_host_checkpoints
from .installation import check_installation

InitConfig = Mapping[str, Any] | Sequence[Mapping[str, Any]]

MODELS.register_module(module=encoder.FeaturePyramid)


@MODELS.register_module()
class DepthAnythingViT(encoder.DepthAnythingViT):
    """Loads its starting weights in `init_weights`, or else when first run or saved.

    So a host that loads its own trained checkpoint first, as its test tools do, downloads nothing.

    Args:
        pretrained: A name from `dany models`, one of our checkpoints, or a DINOv2 or Depth Anything file.
        weights: A file that holds the named model's weights, in place of its download.
        init_cfg: `dict(type="Pretrained", checkpoint=FILE)`, which stands for `weights`, or for `pretrained` if that
            is not given.
        **options: Those of `dany_backbone.DepthAnythingViT`. `size` with none of the above asks for random weights.
    """

    def __init__(
        self,
        pretrained: File | None = None,
        weights: File | None = None,
        init_cfg: InitConfig | None = None,
        **options: Any,
    ) -> None:
        try:
            check_installation()
        except DanyError as error:  # The host's environment is not ours to refuse.
            print_log(str(error), "current", logging.WARNING)
        guard_host_checkpoints()
        if init_cfg:
            if weights:
                raise DanyError("The backbone has both weights and init_cfg. Give one or the other.")
            weights = _file_named_by(init_cfg)
        if not pretrained:
            pretrained, weights = weights, None
        super().__init__(**_complete_options(pretrained, weights, options))
        self.pretrained, self.weights = pretrained, weights
        self.is_init = False  # MMEngine calls init_weights only while this is false.
        self._has_weights = False

    def init_weights(self) -> None:
        # Even if they were loaded on first use: a parent's init_cfg has just had its turn at our layers.
        if not self.is_init:
            self._load_starting_weights()
        self.is_init = True

    def forward(self, images: Tensor) -> encoder.Features:
        if not self._has_weights:
            self._load_starting_weights()
        return super().forward(images)

    def _load_starting_weights(self) -> None:
        if self.pretrained:
            start = load_encoder(self.pretrained, self.weights, **self.architecture).state_dict()
            for name, parameter in self.named_parameters():
                parameter.detach().copy_(start[name])
            file = f", read from {self.weights}" if self.weights else ""
            print_log(f"The backbone starts from {self.pretrained}{file}.", "current")
        else:
            print_log("The backbone starts from RANDOM weights: it has no `pretrained`.", "current", logging.WARNING)
        self._has_weights = True

    # torch and MMEngine each walk a model in their own way, but both call these two before visiting our children.

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        if not self._has_weights:
            self._load_starting_weights()
        super()._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, state_dict: Mapping[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        given = [
            getattr(state_dict.get(prefix + name), "shape", None) == parameter.shape
            for name, parameter in self.named_parameters()
        ]
        if any(given):
            if not all(given) and not self._has_weights:
                self._load_starting_weights()
            self._has_weights = self.is_init = True
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _complete_options(pretrained: File | None, weights: File | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, over the architecture of `pretrained`. For a model's name, no file is opened."""
    known = inspect.signature(encoder.DepthAnythingViT).parameters
    if unknown := [name for name in options if name not in known]:
        raise DanyError(
            f"The backbone takes pretrained, weights, init_cfg, {', '.join(known)}, but not {', '.join(unknown)}. "
            "If those come from a base config, add _delete_=True."
        )
    options = {name: value for name, value in options.items() if value is not None}
    if not pretrained:
        if "size" not in options:
            raise DanyError(
                "The backbone needs pretrained='v2-small', another name or a file, in its own dict: the hosts' "
                "inference functions drop model.pretrained and init_cfg. For random weights give size='small' instead."
            )
        return options
    if record := RECORDS.get(str(pretrained).lower()):
        return record.architecture["encoder"] | options
    return load_encoder(pretrained, weights, **options).architecture | options


def _file_named_by(init_cfg: InitConfig) -> File:
    first, *others = [init_cfg] if isinstance(init_cfg, Mapping) else init_cfg
    # The type is a string, or the class PretrainedInit in a pure-Python config.
    if others or "Pretrained" not in str(first.get("type")) or not first.get("checkpoint"):
        raise DanyError(f"The backbone's init_cfg must be dict(type='Pretrained', checkpoint=FILE), not {init_cfg}.")
    file = first["checkpoint"]
    if prefix := first.get("prefix"):
        # The loader finds the encoder by itself, so it is enough that the prefix cannot mean anything else.
        tensors = read_tensors(Path(file).expanduser())
        found = [name.removesuffix("cls_token") for name in tensors if name.endswith("cls_token")]
        if len(found) != 1 or not found[0].startswith(prefix):
            raise DanyError(f"{file}: must hold one encoder, under the prefix {prefix!r}, but has them under {found}.")
    return file
