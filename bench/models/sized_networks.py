"""Networks whose sizes come from their data, as modules that take and return plain tensors."""

import torch
from torch import Tensor, nn

# Few boxes and small images, which keeps the heads quick on a CPU. The graph is the same at any of these.
RCNN_SETTINGS = {
    "weights_backbone": None,
    "num_classes": 3,
    "min_size": 128,
    "max_size": 192,
    "rpn_pre_nms_top_n_test": 100,
    "rpn_post_nms_top_n_test": 30,
    "box_detections_per_img": 5,
}
SAM_SIDE = 256


class MaskRcnn(nn.Module):
    outputs: tuple[str, ...] = ("boxes", "scores", "masks")
    maker = "maskrcnn_resnet50_fpn"

    def __init__(self) -> None:
        import torchvision

        super().__init__()
        self.model = torchvision.models.get_model(self.maker, **RCNN_SETTINGS)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        found = self.model([image])[0]
        return tuple(found[name] for name in self.outputs)


class KeypointRcnn(MaskRcnn):
    outputs = ("boxes", "scores", "keypoints", "keypoints_scores")
    maker = "keypointrcnn_resnet50_fpn"


class SamDecoder(nn.Module):
    """It takes the padding off its masks, and resizes them to the image's original size, which is an input."""

    outputs = ("masks", "quality")

    def __init__(self) -> None:
        from transformers.models.sam import modeling_sam

        super().__init__()
        self.decoder = modeling_sam.SamMaskDecoder(modeling_sam.SamMaskDecoderConfig(attn_implementation="eager"))

    def forward(self, features: Tensor, points: Tensor, original_size: Tensor) -> tuple[Tensor, Tensor]:
        masks, quality = self.decoder(features, features.flip(-1), points, torch.zeros_like(features), True)[:2]
        padded = nn.functional.interpolate(masks[0], (SAM_SIDE, SAM_SIDE), mode="bilinear")
        used, size = torch.floor(SAM_SIDE / original_size.max() * original_size + 0.5).long(), original_size.long()
        return nn.functional.interpolate(
            padded[..., : used[0], : used[1]], (size[0], size[1]), mode="bilinear"
        ), quality


SIZED: dict[str, type[MaskRcnn] | type[SamDecoder]] = {
    "mask_rcnn": MaskRcnn,
    "keypoint_rcnn": KeypointRcnn,
    "sam_decoder": SamDecoder,
}
