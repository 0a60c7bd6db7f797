"""Running a training config in its work folder, as one process or as one rank of several."""

import os
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.dist import barrier, infer_launcher, init_dist, is_distributed, is_main_process

from ..errors import DanyError
from .config import recipe_of
from .hardware import tuned_cpu
from .installation import check_installation
from .mistakes import check_loaders, naming_mistakes
from .trainer import Trainer
from .work_folder import WorkFolder

DEFAULTS = {
    "default_scope": "mmengine",
    "precision": "auto",
    "randomness": {"seed": 0},
    "optim_wrapper": {"constructor": "dany_backbone.LayerDecayConstructor"},
    "default_hooks": {
        "checkpoint": {"type": "dany_backbone.SaveHook"},
        "sampler_seed": None,
        "health": {"type": "dany_backbone.HealthHook"},
        "estimate": {"type": "dany_backbone.EstimateHook"},
        "logger": {"type": "LoggerHook", "interval": 50, "log_metric_by_epoch": False, "interval_exp_name": 10**9},
    },
    "log_processor": {"by_epoch": False, "window_size": 50, "mean_pattern": r"(?!.*lr$).*"},
    "visualizer": {
        "type": "Visualizer",
        "vis_backends": [{"type": "LocalVisBackend"}, {"type": "TensorboardVisBackend"}],
    },
}


@tuned_cpu()
def train(config: Config, resume: bool = False, launcher: str | None = None) -> dict[str, float]:
    """Train into `config.work_dir`, carrying on if the same run stopped there, and return the validation scores.

    `resume` also carries on a run whose settings differ, as when `max_iters` is raised.
    """
    check_installation()
    if "student" in config:
        raise DanyError(f"{config.filename} is a self-training config. Run it with `dany selftrain`.")
    if config.get("load_from"):
        raise DanyError("Give the starting weights as model.pretrained (--model), not as load_from.")
    check_loaders(config)
    settings = Config(deepcopy(DEFAULTS), filename=config.filename)
    settings.merge_from_dict(config.to_dict())
    settings.launcher = join_processes(launcher)
    folder = WorkFolder(Path(settings.work_dir), recipe_of(settings))
    with naming_mistakes(config), ExitStack() as cleanup:
        if is_main_process():
            cleanup.enter_context(folder.claimed())
        barrier()
        trainer = Trainer(settings, folder, folder.steps_done(resume or settings.get("resume", False)), cleanup)
        trainer.train()
    return trainer.scores


def join_processes(launcher: str | None) -> str:
    """Join the other ranks, if a launcher started this process, and return the launcher's name."""
    launcher = launcher or ("pytorch" if infer_launcher() == "pytorch" else "none")
    if launcher != "none" and not is_distributed():
        if torch.cuda.is_available():
            init_dist(launcher)
        elif "RANK" in os.environ:
            torch.distributed.init_process_group("gloo")  # mmengine's would select a GPU.
        else:
            raise DanyError(f"--launcher {launcher} found no GPU and no other process. Start CPU ranks with torchrun.")
    return launcher
