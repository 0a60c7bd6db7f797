"""Self-training in real processes."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import dany_backbone as dany
from dany_backbone.engine.stages import Stages
from dany_backbone.selftrain.store import LabelStore

pytestmark = pytest.mark.slow
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1"}


def on_two_ranks(script, *arguments):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone", "--local-addr", "127.0.0.1"]
    command = [sys.executable, *torchrun, "--no-python", sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-5000:]


def test_two_ranks_label_each_image_once_and_get_one_processs_gradients(recipe, toy, tiny_model, tmp_path):
    """Three shards, the last one short and with a broken file, do not divide between two ranks."""
    photos = shutil.copytree(toy / "photos", tmp_path / "photos")
    shutil.copy(photos / "00.png", photos / "16.png")
    (photos / "17.png").write_text("broken")
    options = {"pseudo_labels.teacher": tiny_model(), "unlabelled": [str(photos)], "student.model.margin": 1.0}
    # With no rate the weights stay, and SGD's momentum buffer is the sum of the gradients.
    options |= {"optim_wrapper": {"optimizer": {"type": "SGD", "lr": 0.0, "momentum": 1.0}, "clip_grad": None}}
    options |= {"student.train_dataloader.total_batch_size": 12}
    Stages(recipe(work_dir="alone", **options)).run()
    recipe(work_dir="together", **options).dump(tmp_path / "recipe.py")
    script = """
import os, sys
from dany_backbone.cli import main
from dany_backbone.selftrain.pool import ImagePool
read = ImagePool.read
def noting(pool, index, short_side=None):
    if short_side is None:
        with open(sys.argv[1] + os.environ["RANK"], "a") as notes:
            print(index, file=notes)
    return read(pool, index, short_side)
ImagePool.read = noting
sys.exit(main(["selftrain", sys.argv[1]]))
"""
    on_two_ranks(script, tmp_path / "recipe.py")
    read = [list(map(int, (tmp_path / f"recipe.py{rank}").read_text().split())) for rank in (0, 1)]
    assert (list(map(len, read)), sorted(read[0] + read[1])) == ([10, 8], list(range(18)))
    alone, together = (load_file(tmp_path / name / "student/state.safetensors") for name in ("alone", "together"))
    gradients = [torch.cat([x[key].flatten() for key in alone if "momentum" in key]) for x in (alone, together)]
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[0].norm()


def test_fsdp_trains_saves_and_resumes_as_one_process_does(recipe, tiny_model, tmp_path):
    options = {"optim_wrapper.optimizer.eps": 1e-3, "optim_wrapper.optimizer.lr": 1e-2, "train_cfg.val_interval": 2}
    options |= {"pseudo_labels.stored": False, "student.model.margin": 1.0, "steps": 4}
    options["student.train_dataloader.total_batch_size"] = 12
    Stages(recipe(work_dir="alone", **options)).run()
    # The student takes two passes a step, and the teacher the trial pass.
    recipe(work_dir="sharded", fsdp=True, **options, **{"student.train_dataloader.micro_batch_size": 3}).dump(
        tmp_path / "recipe.py"
    )
    script = """
import sys
from dany_backbone.cli import main
from dany_backbone.engine.hooks import SaveHook
def stop_at_first_step(hook, runner, **_):
    weight = runner.module.encoder.blocks[0].mlp.fc1.weight
    assert 2 * len(weight.to_local()) == len(weight)
    if runner.iter == 0:
        hook._request_stop(15, None)
SaveHook.before_train_iter = stop_at_first_step
assert [main(["selftrain", sys.argv[1]]) for _ in range(3)] == [130, 130, 0]
"""
    on_two_ranks(script, tmp_path / "recipe.py")
    for stage in ("teacher", "student"):
        states = (load_file(tmp_path / name / stage / "state.safetensors") for name in ("sharded", "alone"))
        torch.testing.assert_close(*states, atol=2e-4, rtol=1e-3)
    assert dany.load(tmp_path / "sharded/student/model.safetensors").outputs == ("disparity",)


def test_fifty_kills_of_pseudo_labelling_lose_nothing(recipe, toy, tiny_model, tmp_path):
    (listed := tmp_path / "list.txt").write_text("".join(f"{toy}/photos/{n % 16:02}.png\n" for n in range(1200)))
    options = {"pseudo_labels.teacher": tiny_model(), "unlabelled": [str(listed)]}
    recipe(work_dir="broken", **options).dump(tmp_path / "recipe.py")
    # Forking from one warm process spares fifty imports of torch.
    script = """
import multiprocessing, random, sys, time
from dany_backbone.engine.config import load_config
from dany_backbone.engine.stages import Stages
from safetensors.numpy import load_file

stages, rng, during_a_save = Stages(load_config(sys.argv[1])), random.Random(0), 0
partial = lambda: set(stages.labels.glob(".partial*"))
for kill in range(50):
    before, run = partial(), multiprocessing.get_context("fork").Process(target=stages.pseudo_label)
    run.start()
    while kill % 2 and partial() <= before and run.is_alive():
        pass
    time.sleep(0 if kill % 2 else rng.uniform(0, 0.3))
    run.kill()
    run.join()
    assert run.exitcode in (0, -9)
    during_a_save += bool(partial() - before)
    for path in stages.labels.glob("shard-*"):
        load_file(path)
assert during_a_save
stages.pseudo_label()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "recipe.py"], env=ENVIRONMENT, check=True)
    Stages(recipe(work_dir="unbroken", **options)).run("pseudo-labels")
    broken, unbroken = (
        {path.name: path.read_bytes() for path in (tmp_path / name / "pseudo_labels").iterdir()}
        for name in ("broken", "unbroken")
    )
    assert broken == unbroken
    assert not LabelStore(tmp_path / "broken/pseudo_labels").pending()
