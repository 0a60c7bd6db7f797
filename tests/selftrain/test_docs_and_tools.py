"""The commands of docs/self-training.md, scaled down."""

import re
import shlex
import subprocess
import sys

import pytest

import dany_backbone as dany
from dany_backbone.cli import main
from support import ROOT, real_data

PAGE = (ROOT / "docs/self-training.md").read_text("utf-8")
SMALL = ["model.encoder.frozen_blocks=1", "augmentation.size=56", "augmentation.crop=(56,56)", "precision=fp32"]


def run_tool(name, *arguments):
    command = [sys.executable, ROOT / "tools" / name, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_pages_commands_run(toy, tiny_encoder, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins = {"my_rgbd": str(toy / "labelled"), "my_photos": str(toy / "photos"), "v2-large": tiny_model()}
    for command in re.findall("^dany (.*)", PAGE, re.MULTILINE):
        arguments = [stand_ins.get(word, word) for word in shlex.split(command)]
        if arguments[0] == "selftrain":
            arguments += ["--model", tiny_encoder, "--cfg-options", *SMALL, "teacher.train_cfg.max_iters=1"]
            arguments.append("student.train_dataloader.total_batch_size=3")
        else:
            arguments += ["--cfg-options", "train_cfg.max_iters=1"]
        assert main(arguments) == 0
    made = {str(path.parent.relative_to(tmp_path)): dany.load(path).outputs for path in tmp_path.rglob("model.safe*")}
    relative = ("run/teacher", "run/student", "distilled/student", "online/student")
    assert made == {**dict.fromkeys(relative, ("disparity",)), "metric": ("depth",)}


@pytest.mark.slow
def test_the_ablation_tool_prints_its_table(tiny_encoder, tmp_path):
    options = [*SMALL, "model.preprocessing.size=56", f"model.pretrained={tiny_encoder}", "train_cfg.max_iters=2"]
    runs = ["--runs", "labelled:0", "pseudo-labels:0"]
    printed = run_tool("ablation.py", real_data(), "--work-dir", tmp_path, *runs, "--cfg-options", *options)
    assert "100 images to train on" in printed
    base, student = (re.findall(r"[-+]?\d+\.\d+", row) for row in printed.splitlines()[-2:])
    assert float(student[3]) == pytest.approx(100 * (float(student[2]) / float(base[2]) - 1), abs=0.1)


@pytest.mark.slow
def test_memory_is_flat_from_a_hundred_thousand_to_a_million_listed_images(toy, tiny_model):
    data = ["--labelled", toy / "labelled", "--depth-scale", 1000, "--unlabelled", toy / "photos"]
    printed = run_tool("pipeline_rate.py", *data, "--teacher", tiny_model(), "--images", 2, "--steps", 1)
    peaks = [int(peak) for peak in re.findall(r"(\d+) MB", printed)]
    assert len(peaks) == 4
    assert max(peaks) - min(peaks) < 20
