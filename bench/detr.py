"""Measures the mAP of a trained DETR in `tenon detect` and in transformers, with images resized to one square."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from bench.programs import new_parser, output_of, positive_integer

CONFIDENCE = 0.001
# COCO numbers 91 categories, of which YOLO's labels count those that have annotations.
CATEGORIES = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def truth_of(photos: list[Path], labels: Path) -> COCO:
    annotations: list[dict[str, Any]] = []
    for photo in photos:
        width, height = Image.open(photo).size
        path = labels / f"{photo.stem}.txt"
        for line in path.read_text().splitlines() if path.exists() else []:
            kind, x, y, w, h = map(float, line.split())
            box = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            annotation = {"id": len(annotations) + 1, "image_id": int(photo.stem), "category_id": CATEGORIES[int(kind)]}
            annotations.append(annotation | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    truth = COCO()
    truth.dataset = {
        "images": [{"id": int(photo.stem)} for photo in photos],
        "categories": [{"id": number} for number in CATEGORIES],
        "annotations": annotations,
    }
    truth.createIndex()
    return truth


def mean_precision(truth: COCO, results: list[Any]) -> float:
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(100 * evaluation.stats[0])


def detect_in_transformers(model: Any, processor: Any, photos: list[Path]) -> list[dict[str, Any]]:
    results = []
    for photo in photos:
        image = Image.open(photo).convert("RGB")
        with torch.inference_mode():
            outputs = model(**processor(images=image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, CONFIDENCE, [image.size[::-1]])
        for score, label, box in zip(*(found[key].tolist() for key in ("scores", "labels", "boxes")), strict=True):
            sized = [box[0], box[1], box[2] - box[0], box[3] - box[1]]
            results.append({"image_id": int(photo.stem), "category_id": label, "bbox": sized, "score": score})
    return results


def main() -> int:
    parser = new_parser("bench.detr", __doc__)
    parser.add_argument("model", type=Path, help="a folder with the files of facebook/detr-resnet-50")
    parser.add_argument("images", type=Path, help="a folder of COCO's JPEG files")
    parser.add_argument("truth", type=Path, help="the folder of their YOLO label files")
    parser.add_argument("--size", type=positive_integer, default=800)
    parser.add_argument("--device", default="cuda:0")
    options = parser.parse_args()
    photos, size = sorted(options.images.glob("*.jpg")), options.size
    model = AutoModelForObjectDetection.from_pretrained(options.model).eval()
    processor = AutoImageProcessor.from_pretrained(options.model, size={"height": size, "width": size})
    with tempfile.TemporaryDirectory() as folder:
        exported, results = Path(folder, "detr.onnx"), Path(folder, "results.json")
        names = {"input_names": ["pixel_values", "pixel_mask"], "output_names": ["logits", "pred_boxes"]}
        example = (torch.zeros(1, 3, size, size), torch.ones(1, size, size, dtype=torch.int64))
        torch.onnx.export(model, example, exported, dynamo=False, **names)
        configs = (f"--preprocess={options.model / name}" for name in ("preprocessor_config.json", "config.json"))
        flags = [*configs, f"--conf={CONFIDENCE}", f"--coco={results}", f"--device={options.device}"]
        output_of(options.tenon, "detect", exported, options.images, *flags, timeout=3600)
        ours = json.loads(results.read_text())
    truth = truth_of(photos, options.truth)
    figures = [mean_precision(truth, found) for found in (ours, detect_in_transformers(model, processor, photos))]
    print(f"mAP50-95 on {len(photos)} images at {size}x{size}: Tenon {figures[0]:.2f}, transformers {figures[1]:.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
