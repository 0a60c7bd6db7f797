"""transformers' models at our widths, and OpenVINO's stock conversion of one. Inference starts from a ready tensor."""

import subprocess
import sys
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn
from transformers.models.mask2former.modeling_mask2former import Mask2FormerPixelDecoder

from .setting import CLASSES, Setting, Work, training_step

# Width, blocks, attention heads, tapped stages, fusion width and projection widths.
SHAPES = {
    "small": (384, 12, 6, [3, 6, 9, 12], 64, [48, 96, 192, 384]),
    "base": (768, 12, 12, [3, 6, 9, 12], 128, [96, 192, 384, 768]),
    "large": (1024, 24, 16, [5, 12, 18, 24], 256, [256, 512, 1024, 1024]),
}
PIPELINE = """
import sys, pathlib, numpy, transformers
model, photos, output, device = sys.argv[1:]
paths = sorted(pathlib.Path(photos).iterdir())
for path, result in zip(paths, transformers.pipeline("depth-estimation", model, device=device)(str(p) for p in paths)):
    result["depth"].save(f"{output}/{path.stem}.png")
    numpy.save(f"{output}/{path.stem}.npy", result["predicted_depth"].cpu().numpy())
"""


def _backbone(encoder: str, as_maps: bool = False) -> Any:
    width, blocks, heads, stages, *_ = SHAPES[encoder]
    sizes: Any = {"hidden_size": width, "num_hidden_layers": blocks, "num_attention_heads": heads, "image_size": 518}
    return hf.AutoConfig.for_model("dinov2", **sizes, out_indices=stages, reshape_hidden_states=as_maps)


def _decoder(encoder: str) -> dict[str, Any]:
    *_, fusion, projections = SHAPES[encoder]
    return {"backbone_config": _backbone(encoder), "fusion_hidden_size": fusion, "neck_hidden_sizes": projections}


@torch.no_grad()
def save_stand_in(encoder: str, path: str) -> None:
    """A relative-depth model with a seeded, untrained head. The small one has the real DINOv2-S as its encoder."""
    torch.manual_seed(0)
    config = hf.DepthAnythingConfig(**_decoder(encoder), reassemble_hidden_size=SHAPES[encoder][0])
    model = hf.DepthAnythingForDepthEstimation(config)
    if encoder == "small":
        model.backbone = hf.Dinov2Backbone.from_pretrained("facebook/dinov2-small", config=_backbone(encoder))
    for weight in (*model.neck.parameters(), *model.head.parameters()):
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
    model.head.conv3.weight.abs_()
    model.save_pretrained(path)
    sizes: Any = {"size": {"height": 518, "width": 518}, "keep_aspect_ratio": True, "ensure_multiple_of": 14}
    hf.DPTImageProcessor(**sizes, image_mean=(0.485, 0.456, 0.406), image_std=(0.229, 0.224, 0.225)).save_pretrained(
        path
    )


class _Depth(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> Tensor:
        return self.model(pixels).predicted_depth


def _relative_model(setting: Setting) -> _Depth:
    return _Depth(hf.DepthAnythingForDepthEstimation.from_pretrained(setting.weights)).to(setting.device).eval()


def _inferring(model: _Depth, setting: Setting, compared: bool) -> Work:
    dtype = {"fp16": torch.float16, "bf16": torch.bfloat16}.get(setting.precision, torch.float32)
    model, pixels = model.to(dtype).eval(), setting.pixels().to(dtype).cpu()

    @torch.inference_mode()
    def run() -> Any:
        maps = model(pixels.to(setting.device)).float().cpu()
        return maps[0].numpy() if compared else None

    return Work(run, model)


def relative(setting: Setting) -> Work:
    return _inferring(_relative_model(setting), setting, compared=True)


def openvino(setting: Setting) -> Work:
    import_module("dany_backbone.deploy")  # Turns OpenVINO's telemetry off.
    ov, pixels = import_module("openvino"), setting.pixels()
    model = ov.convert_model(_relative_model(setting), example_input=pixels, input=[list(pixels.shape)])
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return Work(lambda: compiled(pixels.numpy())[0][0])


def _zoedepth_model(setting: Setting) -> _Depth:
    options = _decoder(setting.encoder)
    config = hf.ZoeDepthConfig(**options, bottleneck_features=options["fusion_hidden_size"])
    return _Depth(hf.ZoeDepthForDepthEstimation(config)).to(setting.device)


def zoedepth(setting: Setting) -> Work:
    return _inferring(_zoedepth_model(setting), setting, compared=False)


def zoedepth_step(setting: Setting) -> Work:
    model, pixels, depth = _zoedepth_model(setting), setting.pixels(), setting.depth()

    def silog() -> Tensor:
        predicted = F.interpolate(model(pixels)[:, None], setting.size, mode="bilinear", align_corners=True)[:, 0]
        errors = predicted[depth > 0].log() - depth[depth > 0].log()
        return 10 * (errors.var() + 0.15 * errors.mean() ** 2).sqrt()

    return training_step(model, silog, setting)


class _Pyramid(nn.Module):
    """DINOv2 with the published neck, since transformers' Mask2Former takes only a pyramid."""

    def __init__(self, encoder: str) -> None:
        super().__init__()
        width = SHAPES[encoder][0]
        self.backbone = hf.Dinov2Backbone(_backbone(encoder, as_maps=True))
        up = [nn.ConvTranspose2d(width, width, 2, 2) for _ in range(3)]
        quadruple = nn.Sequential(up[0], nn.BatchNorm2d(width), nn.GELU(), up[1])
        self.scales = nn.ModuleList([quadruple, up[2], nn.Identity(), nn.MaxPool2d(2)])

    def forward(self, pixels: Tensor, **_: Any) -> Any:
        maps = self.backbone(pixels).feature_maps
        return SimpleNamespace(feature_maps=[scale(x) for scale, x in zip(self.scales, maps, strict=True)])


def _mask2former_model(setting: Setting) -> Any:
    config: Any = hf.Mask2FormerConfig(dim_feedforward=1024)
    config.num_labels = CLASSES
    model = hf.Mask2FormerForUniversalSegmentation(config)
    parts: Any = model.model.pixel_level_module
    parts.encoder = _Pyramid(setting.encoder)
    parts.decoder = Mask2FormerPixelDecoder(config, [SHAPES[setting.encoder][0]] * 4)
    parts.decoder.apply(model._init_weights)
    return model.to(setting.device)


def mask2former(setting: Setting) -> Work:
    model, pixels, processor = _mask2former_model(setting).eval(), setting.pixels(), hf.Mask2FormerImageProcessor()

    @torch.inference_mode()
    def run() -> None:
        with setting.autocast():
            processor.post_process_semantic_segmentation(model(pixels), [setting.size] * setting.batch)

    return Work(run)


def mask2former_step(setting: Setting) -> Work:
    model, pixels, labels = _mask2former_model(setting), setting.pixels(), setting.labels()
    classes = [image.unique() for image in labels]
    masks = [(image == shown[:, None, None]).float() for image, shown in zip(labels, classes, strict=True)]
    return training_step(model, lambda: model(pixels, mask_labels=masks, class_labels=classes).loss, setting)


def three_heads(setting: Setting) -> Work:
    parts = [contender(setting) for contender in (relative, zoedepth, mask2former)]

    def run() -> None:
        for part in parts:
            part.run()

    return Work(run)


def student_step(setting: Setting) -> Work:
    """The recipe as the paper gives it, with a teacher of the student's own size, which is the cheapest."""
    student: Any = _relative_model(setting).model
    teacher, frozen = deepcopy(student), deepcopy(student.backbone)
    labelled, truth, count = setting.pixels(), 1 / setting.depth(), setting.batch
    clean = torch.cat([labelled, labelled.flip(3)])
    box = torch.zeros(setting.size, dtype=torch.bool, device=setting.device)
    box[len(box) // 5 : len(box) * 3 // 5, 100:300] = True
    features: list[Tensor] = []
    student.backbone.layernorm.register_forward_hook(lambda _, inputs, output: features.append(output))

    def error(predicted: Tensor, target: Tensor) -> Tensor:
        a, b = (x - x.median(1, keepdim=True).values for x in (predicted.flatten(1), target.flatten(1)))
        return (a / a.abs().mean(1, keepdim=True) - b / b.abs().mean(1, keepdim=True)).abs().mean()

    def loss() -> Tensor:
        mixed, area = torch.where(box, clean.flip(0), clean), box.float().mean()
        with torch.no_grad():
            pseudo, anchor = teacher(clean).predicted_depth, frozen(mixed).feature_maps[-1]
        features.clear()
        predicted = student(torch.cat([labelled, mixed])).predicted_depth
        inside, outside = predicted[count:, box], predicted[count:, ~box]
        unlabelled = area * error(inside, pseudo.flip(0)[:, box]) + (1 - area) * error(outside, pseudo[:, ~box])
        cosine = F.cosine_similarity(features[-1][count:], anchor, dim=-1)
        return (error(predicted[:count], truth) + unlabelled + ((1 - cosine) * (cosine <= 0.85)).mean()) / 3

    return training_step(student, loss, setting)


def folder(setting: Setting) -> Work:
    def run() -> None:
        with TemporaryDirectory() as output:
            arguments: list[str | Path] = [setting.weights, setting.photos, output, setting.device]
            subprocess.run([sys.executable, "-c", PIPELINE, *arguments], check=True)

    return Work(run)
