"""Our child registries, through which MMEngine resolves `type='dany_backbone.Name'`.

MMEngine imports this module by itself when it meets the prefix, and each registry imports its
`locations` on first use. Nothing here may need mmcv, mmseg or mmdet: a host has only some of them.
"""

import mmengine.registry as root
from mmengine.registry import Registry


def _child(parent: Registry, *modules: str) -> Registry:
    locations = [f"dany_backbone.engine.{module}" for module in modules]
    return Registry(parent.name, parent=parent, scope="dany_backbone", locations=locations)


MODELS = _child(root.MODELS, "backbone", "decode_head")
DATASETS = _child(root.DATASETS, "datasets", "mmseg_datasets")
METRICS = _child(root.METRICS, "metric")
HOOKS = _child(root.HOOKS, "hooks", "progress")
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS, "optimizer")
OPTIMIZERS = _child(root.OPTIMIZERS, "optimizer")
