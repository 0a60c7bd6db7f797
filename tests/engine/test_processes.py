"""Training in real processes: several ranks, kills, and a head from another package."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import dany_backbone as dany
from dany_backbone.engine.runner import train
from support import ROOT

ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1"}


def command(config, path, ranks=None):
    config.dump(path)
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        str(ranks),
        "--standalone",
        "--local-addr",
        "127.0.0.1",
    ]
    return [sys.executable, *(torchrun if ranks else []), "-m", "dany_backbone", "train", str(path)]


@pytest.mark.slow
@pytest.mark.parametrize("at_once", [None, 1])
def test_two_ranks_train_as_one_process_does_and_their_file_predicts(toy_config, toy_folder, tmp_path, at_once):
    """https://github.com/DepthAnything/Depth-Anything-V2/issues/100"""
    sgd = {"optim_wrapper.optimizer": {"type": "SGD", "lr": 0.02}}
    alone, together = (toy_config("disparity", steps=3, work_dir=name, **sgd) for name in "ab")
    together.train_dataloader.micro_batch_size = at_once
    scores = train(alone)
    done = subprocess.run(command(together, tmp_path / "c.py", 2), env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    files = [Path(config.work_dir) / "model.safetensors" for config in (alone, together)]
    torch.testing.assert_close(load_file(files[1]), load_file(files[0]), atol=1e-4, rtol=1e-3)
    logged = done.stdout.rpartition("val/abs_rel: ")[2].split()[0]
    assert float(logged) == pytest.approx(scores["val/abs_rel"], abs=1e-3)
    assert dany.load(files[1]).predict(toy_folder / "val/images/val0.png").disparity.shape == (56, 84)


@pytest.mark.slow
def test_the_dist_train_script_starts_two_ranks(toy_config, tmp_path):
    toy_config(steps=1).dump(tmp_path / "c.py")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = {**ENVIRONMENT, "PORT": str(port), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    log = subprocess.check_output([ROOT / "tools/dist_train.sh", tmp_path / "c.py", "2"], env=environment, text=True)
    assert "1 steps of 4 images, on 2 x " in log
    assert dany.load(tmp_path / "run/model.safetensors").outputs == ("depth",)


@pytest.mark.slow
def test_fifty_kills_lose_nothing(toy_config, tmp_path):
    """Saving at every step, as here, takes about as long as the step, so many kills fall inside a save."""
    unbroken, broken = (
        toy_config(steps=200, work_dir=name, **{"default_hooks.checkpoint.interval": 1}) for name in "ab"
    )
    # Forking from one warm process spares fifty imports of torch.
    script = """
import multiprocessing, random, sys, time
from pathlib import Path
from safetensors.torch import load_file
import dany_backbone as dany
from dany_backbone.engine.config import load_config
from dany_backbone.engine.runner import train
import torch._dynamo, torch.utils.tensorboard

config, rng, during_a_save = load_config(sys.argv[1]), random.Random(0), 0
folder = Path(config.work_dir)
stamp = lambda: (state := folder / "state.safetensors").exists() and state.stat().st_mtime_ns
for kill in range(50):
    before, run = stamp(), multiprocessing.get_context("fork").Process(target=train, args=[config])
    run.start()
    while kill % 5 and stamp() == before and run.is_alive():
        time.sleep(0.002)
    time.sleep(rng.uniform(0, 0.08))
    assert run.is_alive()
    run.kill()
    run.join()
    during_a_save += any(folder.glob(".partial*"))
    if (folder / "model.safetensors").exists():
        dany.load(folder / "model.safetensors")
assert during_a_save
train(config)
"""
    broken.dump(tmp_path / "broken.py")
    subprocess.run([sys.executable, "-c", script, tmp_path / "broken.py"], env=ENVIRONMENT, check=True)
    unbroken.default_hooks.checkpoint.interval = None
    subprocess.run(command(unbroken, tmp_path / "unbroken.py"), env=ENVIRONMENT, check=True)
    states = (load_file(Path(config.work_dir) / "state.safetensors") for config in (broken, unbroken))
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert sorted(path.name for path in Path(broken.work_dir).glob(".*")) in ([], [".lock"])


@pytest.mark.slow
def test_when_one_rank_dies_the_others_exit(toy_config, tmp_path):
    config = toy_config(steps=10**6, **{"default_hooks.checkpoint.interval": 5})
    launcher = subprocess.Popen(command(config, tmp_path / "c.py", 2), env=ENVIRONMENT)
    try:
        while not (Path(config.work_dir) / "model.safetensors").exists():
            assert launcher.poll() is None
            time.sleep(0.1)
        ranks = subprocess.check_output(["pgrep", "-P", str(launcher.pid)]).split()
        os.kill(int(ranks[-1]), 9)
        assert launcher.wait(90) != 0
        assert not any(Path(f"/proc/{int(rank)}").exists() for rank in ranks)
    finally:
        launcher.terminate()


def test_a_head_from_another_package_trains_through_the_entry_point(toy_config, toy_folder, tmp_path, monkeypatch):
    """The head is the one that docs/architecture.md shows."""
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    (tmp_path / "my_heads.py").write_text(page.split("```python\n# my_heads.py\n")[1].split("```")[0])
    (info := tmp_path / "my_heads-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-heads\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[dany_backbone.heads]\nlinear = my_heads:LinearDepth\n")
    monkeypatch.syspath_prepend(tmp_path)

    config = toy_config(steps=60)
    config.model.heads = {"depth": {"type": "linear"}}
    assert train(config)["val/abs_rel"] < 0.25  # The best constant has 0.42.
    model = dany.load(Path(config.work_dir) / "model.safetensors")
    assert type(model.network.heads["depth"]).__module__ == "my_heads"
