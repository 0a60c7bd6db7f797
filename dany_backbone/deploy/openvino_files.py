"""OpenVINO's files: a graph in .xml, with its weights beside it in .bin."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import require
from ..inference.description import METADATA_KEY
from .graph import INPUT, Graph, Run

ANY_SHAPE = (-1, 3, -1, -1)
RESHAPING = ("Transpose", "Reshape", "Split", "VariadicSplit")


def write(graph: Graph, description: str, path: Path) -> None:
    openvino = require("openvino", "deploy", "OpenVINO export, and int8,")
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns at each size that it compares. The check at other sizes shows whether that mattered.
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(graph, graph.example(), check_trace=False)
        model = openvino.convert_model(traced, example_input=graph.example(), input=[list(ANY_SHAPE)])
    for port, name in zip((*model.inputs, *model.outputs), (INPUT, *graph.outputs), strict=True):
        port.get_tensor().set_names({name})
    model.set_rt_info(description, METADATA_KEY)
    try:
        openvino.save_model(model, path, compress_to_fp16=False)
    except RuntimeError as error:
        raise OSError(f"OpenVINO says {str(error).strip()!r}. Is the disk full?") from error


def read(path: Path) -> tuple[Run, list[str], str | None]:
    openvino = require("openvino", "deploy", "Running an OpenVINO file")
    core = openvino.Core()
    model = core.read_model(path)
    quantised = any(node.get_type_name() == "FakeQuantize" for node in model.get_ops())
    if quantised and "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        _attend_in_bfloat16(model, openvino.opset13)
    options = {
        # Keep the graph's own types. The default is bfloat16 throughout where the CPU has it, which bands the depth.
        "INFERENCE_PRECISION_HINT": "dynamic",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }

    @cache
    def compiled(shape: tuple[int, ...]) -> Any:
        shaped = model.clone()
        shaped.reshape(list(shape))
        return core.compile_model(shaped, "CPU", options)

    def run(images: np.ndarray, usual: bool) -> tuple[np.ndarray, ...]:
        # A graph for one shape is a tenth faster, but takes as long to compile as a few images take to run.
        request = compiled(images.shape if usual else ANY_SHAPE).create_infer_request()
        return request.infer(images, share_inputs=True, share_outputs=True).to_tuple()

    description = model.get_rt_info(METADATA_KEY).astype(str) if model.has_rt_info(METADATA_KEY) else None
    return run, [port.any_name for port in model.outputs], description


def _attend_in_bfloat16(model: Any, ops: Any) -> None:
    """A row of attention weights does not fit 8 bits. The file keeps float32: emulated bfloat16 is very slow."""
    for node in model.get_ops():
        if node.get_type_name() == "ScaledDotProductAttention" and ".encoder.blocks." in node.friendly_name:
            # Convert outside the reshaping on either side, so that OpenVINO fuses that with the attention.
            for port in node.inputs():
                while (source := port.get_source_output()).get_node().get_type_name() in RESHAPING:
                    port = source.get_node().input(0)
                if source.get_node().get_type_name() != "Convert":
                    port.replace_source_output(ops.convert(source, "bf16").output(0))
            (transposed,) = (port.get_node().output(0) for port in node.output(0).get_target_inputs())
            for port in transposed.get_target_inputs():
                port.replace_source_output(ops.convert(transposed, "f32").output(0))
    model.validate_nodes_and_infer_types()
