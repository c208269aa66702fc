"""Seeded models of transformers and torchvision, against their own preprocessing and postprocessing."""

import numpy as np
import pytest
from PIL import Image
from small_models import json_lines

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

SIDE, WIDTH, HEIGHT = 64, 150, 100
SQUARE = {"height": SIDE, "width": SIDE}


@pytest.fixture(autouse=True)
def image(in_own_folder):
    torch.manual_seed(0)
    pixels = np.random.default_rng(0).integers(0, 256, (HEIGHT // 5, WIDTH // 5, 3), np.uint8)
    Image.fromarray(pixels).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save("a.png")
    return Image.open("a.png")


class Picked(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        outputs = self.model(*inputs)
        return tuple(outputs[name] for name in self.names)


class Queries(torch.nn.Module):
    """Gives what a DETR does, and depends on the pixels as a trained one would. A seeded one's scores are all alike."""

    def __init__(self):
        super().__init__()
        self.cells = torch.nn.Conv2d(3, 11, 16, 16)

    def forward(self, pixel_values, pixel_mask=None):
        if pixel_mask is not None:
            pixel_values = pixel_values * pixel_mask[:, None]
        rows = self.cells(pixel_values).flatten(2).transpose(1, 2)
        return transformers.utils.ModelOutput(logits=4 * rows[..., 4:].contiguous(), pred_boxes=rows[..., :4].sigmoid())


def export(model, processor, image, inputs, outputs):
    """Gives the model's outputs, and the flags that name its files."""
    given = processor(images=image, return_tensors="pt")
    example = tuple(given[name] for name in inputs)
    with torch.no_grad():
        picked = Picked(model, outputs).eval()
        torch.onnx.export(picked, example, "m.onnx", input_names=inputs, output_names=outputs, dynamo=False)
        processor.save_pretrained(".")
        return model(*example), ["m.onnx", "a.png", "--preprocess", "preprocessor_config.json", "--json"]


def assert_same_detections(result, expected, box_pixels, score):
    found, order = json_lines(result)[0]["detections"], expected["scores"].argsort(descending=True)
    assert len(found) == len(order) > 3
    boxes = expected["boxes"].clamp(torch.zeros(4), torch.tensor([WIDTH, HEIGHT] * 2)).numpy()
    for index in order.tolist():
        rivals = (each for each in found if each["class"] == expected["labels"][index])
        nearest = min(rivals, key=lambda each: np.abs(each["box"] - boxes[index]).max())
        assert nearest["box"] == pytest.approx(boxes[index], abs=box_pixels)
        assert nearest["score"] == pytest.approx(float(expected["scores"][index]), abs=score)


@pytest.mark.parametrize(
    ("family", "inputs"),
    [("Detr", ["pixel_values", "pixel_mask"]), ("RTDetr", ["pixel_values"]), ("RfDetr", ["pixel_values"])],
)
def test_a_detr(tenon, device, image, family, inputs):
    processor = getattr(transformers, f"{family}ImageProcessor")(size=SQUARE)
    outputs, flags = export(Queries(), processor, image, inputs, ["pred_boxes", "logits"])
    (expected,) = processor.post_process_object_detection(outputs, 0.05, [(HEIGHT, WIDTH)])
    # PyTorch's resizing differs from Pillow's by a level here and there.
    assert_same_detections(tenon("detect", *flags, "--conf", 0.05, "--device", device), expected, 0.3, 0.01)


def test_torchvisions_final_boxes(tenon, device, image):
    detection = torchvision.models.detection
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 16, 16))
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((32,),), ((0.5, 1.0),))
    sizes = {"min_size": HEIGHT, "max_size": WIDTH, "detections_per_img": 12}
    model = detection.RetinaNet(backbone, 3, anchor_generator=anchors, **sizes).eval()
    for layer in model.head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, 1 if layer.out_channels < 32 else 0)
    torch.nn.init.zeros_(model.head.classification_head.cls_logits.bias)
    pixels = [torchvision.transforms.functional.to_tensor(image)]
    with torch.no_grad():
        (expected,) = model(pixels)
        torch.onnx.export(model, (pixels,), "m.onnx", output_names=list(expected), dynamo=False)
    assert_same_detections(
        tenon("detect", "m.onnx", "a.png", "--conf", 0, "--json", "--device", device), expected, 0.05, 1e-3
    )


def test_segformer(tenon, device, image):
    sizes = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_attention_heads": [1, 1], "decoder_hidden_size": 16}
    config = transformers.SegformerConfig(num_encoder_blocks=2, num_labels=6, initializer_range=0.3, **sizes)
    processor = transformers.SegformerImageProcessorPil(size=SQUARE)
    model = transformers.SegformerForSemanticSegmentation(config)
    outputs, flags = export(model, processor, image, ["pixel_values"], ["logits"])
    (expected,) = processor.post_process_semantic_segmentation(outputs, [(HEIGHT, WIDTH)])
    tenon("segment", *flags, "-o", "out", "--device", device, "--precision", "fp32")
    assert len(expected.unique()) > 2
    assert (np.asarray(Image.open("out/a.png")) != expected.numpy()).sum() <= 2


def test_depth_anything(tenon, device, image):
    stages = {"out_indices": [1, 2], "reshape_hidden_states": False, "apply_layernorm": True}
    backbone = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=2, patch_size=8, image_size=SIDE, **stages
    )
    sizes = {
        "reassemble_hidden_size": 16,
        "reassemble_factors": [2, 1],
        "neck_hidden_sizes": [8, 8],
        "fusion_hidden_size": 8,
    }
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone, patch_size=8, depth_estimation_type="metric", initializer_range=0.1, **sizes
    )
    processor = transformers.DPTImageProcessorPil(size=SQUARE)
    model = transformers.DepthAnythingForDepthEstimation(config)
    outputs, flags = export(model, processor, image, ["pixel_values"], ["predicted_depth"])
    expected = processor.post_process_depth_estimation(outputs, [(HEIGHT, WIDTH)])[0]["predicted_depth"].numpy()
    (line,) = json_lines(tenon("depth", *flags, "-o", "out", "--device", device, "--precision", "fp32"))
    depths = line["min"] + np.asarray(Image.open("out/a.png")) / 65535 * (line["max"] - line["min"])
    np.testing.assert_allclose(depths, expected, rtol=0, atol=1e-3 * np.ptp(expected))
