"""torch.export's .pt2 archives."""

from io import BytesIO
from pathlib import Path

import torch
from torch import Tensor

from ..inference.description import METADATA_KEY
from .agreement import Model
from .graph import Graph


def write(graph: Graph, description: str, path: Path) -> None:
    program = graph.program()
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # It holds the paths of the machine that exported it.
    # Writing to a file itself, torch aborts the process when the disk is full.
    torch.export.save(program, archive := BytesIO(), extra_files={METADATA_KEY: description})
    path.write_bytes(archive.getbuffer())


def read_trusted(path: Path, outputs: list[str]) -> Model:
    """For a file that this process has just written: `torch.export.load` can run code."""
    module = torch.export.load(path).module()

    def run(images: Tensor) -> dict[str, Tensor]:
        return dict(zip(outputs, module(images), strict=True))

    return run
