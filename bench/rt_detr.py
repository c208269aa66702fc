"""RT-DETR with a ResNet-18 backbone, from transformers, with seeded weights that suit a check of its output."""

from typing import Any

import torch
from torch import Tensor, nn

from bench.cases import Case

CLASSES = 80
BACKBONE = {
    "layer_type": "basic",
    "depths": [2, 2, 2, 2],
    "hidden_sizes": [64, 128, 256, 512],
    "out_indices": [2, 3, 4],
}
SIZES = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
# Far more than a score varies by, and than fp16 rounds by at 300 times this.
RANK_MARGIN = 32
# Of the layers that move a box or a sample. Random features differ from pixel to pixel as trained ones do not.
MOVING_GAIN = 0.1


class RankedScores(nn.Module):
    """Adds to the first class's score a fixed term for each position, which decides the proposals and their order.

    Random scores lie so close together that rounding would choose others, and no two outputs could be compared.
    """

    def __init__(self, scores: nn.Module, is_valid: Tensor, proposals: int) -> None:
        super().__init__()
        self.scores = scores
        terms = torch.zeros(len(is_valid), CLASSES)
        terms[is_valid.float().multinomial(proposals), 0] = RANK_MARGIN * torch.arange(1.0, proposals + 1)
        self.register_buffer("terms", terms)

    def forward(self, x: Tensor) -> Tensor:
        return self.scores(x) + self.terms


class RtDetr(nn.Module):
    """Gives for each query its box, its logits, and those that its proposal had for every class but the first."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, x: Tensor) -> Tensor:
        found = self.detector(pixel_values=x, return_dict=True)
        return torch.cat([found.pred_boxes, found.logits, found.enc_topk_logits[..., 1:]], 2)


def draw_weights(detector: Any) -> None:
    """As initialised for training, several layers are all zeros, and the others so small that they hardly count."""
    for name, layer in detector.named_modules():
        if isinstance(layer, nn.Linear):
            moves = name.endswith("sampling_offsets") or layer.out_features == 4
            layer.weight.normal_(0, (MOVING_GAIN if moves else 1) * layer.in_features**-0.5)
            if not moves:
                layer.bias.normal_(0, 0.1)


def untrained(case: Case) -> nn.Module:
    """Its batch norms have no statistics yet."""
    import transformers  # Slow to import.

    backbone = transformers.RTDetrResNetConfig(**BACKBONE)
    config = transformers.RTDetrConfig(
        backbone_config=backbone, freeze_backbone_batch_norms=False, num_labels=CLASSES, **SIZES
    )
    detector = transformers.RTDetrForObjectDetection(config)
    draw_weights(detector)
    inner = detector.model
    _, is_valid = inner.generate_anchors(tuple((case.size // stride,) * 2 for stride in config.feat_strides))
    inner.enc_score_head = RankedScores(inner.enc_score_head, is_valid.flatten(), config.num_queries)
    return RtDetr(detector)
