"""The benchmark models as PyTorch modules, with seeded random weights: nothing is downloaded."""

import torch
from torch import Tensor, nn

from bench import field, rt_detr, yolo
from bench.cases import Case

LIBRARY_NAMES = {
    "resnet18": "torchvision.resnet18",
    "resnet50": "torchvision.resnet50",
    "mobilenet_v2": "torchvision.mobilenet_v2",
    "vit_b16": "timm.vit_base_patch16_224",
}
# Without the heads that only training uses.
TORCHVISION_OPTIONS = {name: {"aux_logits": False, "init_weights": False} for name in ("googlenet", "inception_v3")}
BERT_VOCABULARY = 30522


class Bert(nn.Module):
    """BERT-base, from tokens to the last hidden state."""

    def __init__(self) -> None:
        super().__init__()
        import transformers

        self.encoder = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens, attention_mask=mask, return_dict=True).last_hidden_state


def library_model(name: str, size: int) -> nn.Module:
    # Each library is slow to import.
    library, _, architecture = LIBRARY_NAMES.get(name, name).partition(".")
    if library == "torchvision":
        import torchvision

        return torchvision.models.get_model(architecture, **TORCHVISION_OPTIONS.get(architecture, {}))
    import timm

    has_fixed_size = timm.get_pretrained_cfg_value(architecture, "fixed_input_size")
    return timm.create_model(architecture, **({"img_size": size} if has_fixed_size else {}))


def with_live_layers(model: nn.Module, size: int) -> nn.Module:
    """Makes every layer of a freshly initialised network count in its output."""
    for name, parameter in model.named_parameters():
        if name.endswith(("layer_scale", "gamma")):
            nn.init.constant_(parameter, 0.5)  # These start so small that their branches could be wrong unseen.
    norms = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0  # Running statistics from one batch keep the activations from dying out.
        nn.init.ones_(layer.weight)
        nn.init.ones_(layer.bias)  # Mostly open ReLUs keep a random network from amplifying rounding.
    if norms:
        model.eval()
        for layer in norms:
            layer.train()
        model(images(2, size))
    return model


def images(batch: int, size: int) -> Tensor:
    return torch.randn(batch, 3, size, size)


def inputs(case: Case) -> dict[str, Tensor]:
    """Random inputs by name, in the order that the module takes them. Each text ends in padding, up to half of it."""
    batch, size = case.batch, case.size
    if case.architecture in field.SHAPES:
        return {name: torch.randn(shape) for name, shape in field.SHAPES[case.architecture](batch, size).items()}
    if not case.is_text:
        return {"x": images(batch, size)}
    lengths = torch.randint(size // 2, size, (batch, 1))
    words = field.TEXT_VOCABULARY if case.architecture in field.MODELS else BERT_VOCABULARY
    return {"tokens": torch.randint(words, (batch, size)), "mask": (torch.arange(size) < lengths).long()}


def make(case: Case) -> nn.Module:
    """The module in eval mode. Every call gives the same weights."""
    torch.manual_seed(0)
    with torch.no_grad():
        if case.model in yolo.MODELS:
            return yolo.seeded(case.model, case.size).eval()
        if case.model == "rt_detr":
            return with_live_layers(rt_detr.untrained(case), case.size).eval()
        if case.architecture in field.MODELS:
            return field.MODELS[case.architecture](case).eval()
        if case.is_text:
            return Bert().eval()
        return with_live_layers(library_model(case.architecture, case.size), case.size).eval()
