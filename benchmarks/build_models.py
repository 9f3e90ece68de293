"""Build the benchmark models, by name, from their publishers' Hugging Face repositories.

    pip install -r benchmarks/export-requirements.txt
    python benchmarks/build_models.py [NAME ...]

PyTorch models are written twice, as NAME.torchscript.onnx and NAME.dynamo.onnx. Models that are
published as ONNX are copied to NAME.onnx. All go into benchmarks/models/, which git ignores.
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

FOLDER = Path(__file__).parent / "models"


@dataclass
class Recipe:
    repository: str
    kind: str
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    dynamic: dict[int, str] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)


def image(side: int) -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.zeros(1, 3, side, side)}


def tokens(*names: str, batch: int, length: int) -> dict[str, torch.Tensor]:
    return {name: torch.ones(batch, length, dtype=torch.int64) for name in names}


EXPORTED = {
    "resnet50": Recipe(
        "microsoft/resnet-50", "AutoModelForImageClassification", image(224), ["logits"]
    ),
    "vit-base": Recipe(
        "google/vit-base-patch16-224", "AutoModelForImageClassification", image(224), ["logits"]
    ),
    "efficientnet-b0": Recipe(
        "timm/efficientnet_b0.ra_in1k", "AutoModelForImageClassification", image(224), ["logits"]
    ),
    "vit-tiny": Recipe(
        "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k",
        "AutoModelForImageClassification",
        image(224),
        ["logits"],
    ),
    "detr": Recipe(
        "facebook/detr-resnet-50",
        "AutoModelForObjectDetection",
        image(480),
        ["logits", "pred_boxes"],
    ),
    "resnet18": Recipe(
        "timm/resnet18.a1_in1k", "AutoModelForImageClassification", image(224), ["logits"]
    ),
    "wav2vec2": Recipe(
        "facebook/wav2vec2-base-960h",
        "AutoModelForCTC",
        {"input_values": torch.zeros(1, 16000)},
        ["logits"],
    ),
    "whisper-tiny": Recipe(
        "openai/whisper-tiny",
        "WhisperForConditionalGeneration",
        {"input_features": torch.zeros(1, 80, 3000)}
        | tokens("decoder_input_ids", "decoder_attention_mask", batch=1, length=8),
        ["logits"],
        options={"use_cache": False},
    ),
    "minilm": Recipe(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        tokens("input_ids", "attention_mask", "token_type_ids", batch=2, length=16),
        ["last_hidden_state"],
        dynamic={0: "batch", 1: "sequence"},
    ),
}
PUBLISHED = {
    "minilm": "Xenova/all-MiniLM-L6-v2",
    "kokoro": "onnx-community/Kokoro-82M-v1.0-ONNX",
}


class Positional(torch.nn.Module):
    """Gives a transformers model the plain tuples that the exporters want."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        load: Callable[..., torch.nn.Module] = getattr(transformers, recipe.kind).from_pretrained
        self.model = load(recipe.repository, attn_implementation="eager")
        self.recipe = recipe

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named = dict(zip(self.recipe.inputs, inputs, strict=True))
        result = self.model(**named, **self.recipe.options)
        return tuple(result[name] for name in self.recipe.outputs)


def export(name: str, recipe: Recipe) -> None:
    model, inputs = Positional(recipe).eval(), tuple(recipe.inputs.values())
    names = {"input_names": list(recipe.inputs), "output_names": recipe.outputs}
    torch.onnx.export(
        model,
        inputs,
        FOLDER / f"{name}.torchscript.onnx",
        dynamo=False,
        opset_version=17,
        dynamic_axes=dict.fromkeys([*recipe.inputs, *recipe.outputs], recipe.dynamic),
        **names,
    )
    torch.onnx.export(
        model,
        inputs,
        FOLDER / f"{name}.dynamo.onnx",
        dynamo=True,
        dynamic_shapes=((recipe.dynamic,) * len(inputs),) if recipe.dynamic else None,
        **names,
    )


def main() -> None:
    known = sorted({*EXPORTED, *PUBLISHED})
    parser = argparse.ArgumentParser(description="Build the benchmark models.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown model: {', '.join(sorted(unknown))}")
    FOLDER.mkdir(exist_ok=True)
    for name in names:
        if name in PUBLISHED:
            published = hf_hub_download(PUBLISHED[name], "onnx/model.onnx")
            shutil.copyfile(published, FOLDER / f"{name}.onnx")
        if name in EXPORTED:
            export(name, EXPORTED[name])


if __name__ == "__main__":
    main()
