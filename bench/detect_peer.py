"""What bench.detect compares with. Each form prints JSON on its last line.

    python -m bench.detect_peer compile|graph MODEL LIST BATCH    PyTorch on the GPU, in images a second
    python -m bench.detect_peer reference MODEL LIST TRUTH        ONNX Runtime's mAP

In the PyTorch pipeline a loader worker on each core decodes and letterboxes into pinned uint8 batches. The network is
fp16 and channels last, and is replayed as a CUDA graph. One call of torchvision's NMS serves a whole batch.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
import torchvision
from torch import Tensor, nn
from torch._inductor import config

from bench import yolo
from bench.programs import CORES

SIDE = 640
FILL = 114
IOU = 0.7
MOST_DETECTIONS = 300


def trained_yolov8n(path: str) -> nn.Module:
    """Our module, with the weights of Ultralytics' export."""
    graph = onnx.load(path).graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    convolutions = sorted(node.input[1:] for node in graph.node if node.op_type == "Conv")
    model = yolo.MODELS["yolov8n"](SIDE)
    *p5, pools = model.p5
    parts = [*model.p3, *model.p4, *p5, *pools.children(), *model.neck.children(), model.head.box, model.head.cls]
    names = [*range(9), "9.cv1", "9.cv2", 12, 15, 16, 18, 19, 21, "22.cv2", "22.cv3"]
    for name, part in zip(names, parts, strict=True):
        theirs = [inputs for inputs in convolutions if inputs[0].startswith(f"model.{name}.")]
        ours = [layer for layer in part.modules() if isinstance(layer, nn.Conv2d)]
        for layer, (weight, bias) in zip(ours, theirs, strict=True):
            layer.load_state_dict({"weight": torch.tensor(weights[weight]), "bias": torch.tensor(weights[bias])})
    return model.eval()


def letterbox(pixels: Tensor, resize: Callable[[Tensor, int, int], Tensor]) -> tuple[Tensor, Tensor]:
    """Height x width x 3 bytes as a square, and the offset, scale and limit that bring a box back."""
    height, width = pixels.shape[:2]
    rows, columns = (max(1, round(side * SIDE / max(height, width))) for side in (height, width))
    top, left = (SIDE - rows) // 2, (SIDE - columns) // 2
    square = torch.full((SIDE, SIDE, 3), FILL, dtype=torch.uint8)
    square[top : top + rows, left : left + columns] = (
        pixels if max(height, width) == SIDE else resize(pixels, rows, columns)
    )
    return square, torch.tensor([[left, top] * 2, [width / columns, height / rows] * 2, [width, height] * 2])


def best_classes(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    center, size = output[:, :2].float(), output[:, 2:4].float()
    scores, classes = output[:, 4:].max(1)
    return torch.cat([center - size / 2, center + size / 2], 1).transpose(1, 2), scores.float(), classes


def detections(candidates: tuple[Tensor, Tensor, Tensor], ways_back: Tensor, confidence: float) -> list[Tensor]:
    """For each image, rows of the box, the score and the class, on the host."""
    images, anchors = (candidates[1] > confidence).nonzero(as_tuple=True)
    boxes, scores, classes = (part[images, anchors] for part in candidates)
    # Each image and class gets a place of its own in the plane.
    apart = torch.stack([images, classes] * 2, 1) * (2 * SIDE)
    kept = torchvision.ops.nms(boxes + apart, scores, IOU)
    rows = torch.cat([boxes, torch.stack([scores, classes, images], 1)], 1)[kept].cpu()
    owners = rows[:, 6].long()
    offset, scale, limit = ways_back[owners].unbind(1)
    rows[:, :4] = ((rows[:, :4] - offset) * scale).clamp(min=0).minimum(limit)
    parts = rows[owners.argsort(stable=True), :6].split(owners.bincount(minlength=len(ways_back)).tolist())
    return [part[:MOST_DETECTIONS] for part in parts]


class Photos:
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        def resize(pixels: Tensor, rows: int, columns: int) -> Tensor:
            image = pixels[None].permute(0, 3, 1, 2)
            return nn.functional.interpolate(image, (rows, columns), mode="bilinear")[0].permute(1, 2, 0)

        pixels = torchvision.io.decode_jpeg(torchvision.io.read_file(self.paths[index]), mode="RGB")
        return letterbox(pixels.permute(1, 2, 0), resize)


def throughput(model_path: str, paths: list[str], batch: int, compiles: bool) -> dict[str, float]:
    torch.backends.cudnn.benchmark = config.freezing = True
    # The batches that the workers have ready before the clock starts are not counted.
    skipped = 4 * CORES
    photos = Photos([paths[index % len(paths)] for index in range(skipped * batch)] + paths)
    loader = torch.utils.data.DataLoader(photos, batch, num_workers=CORES, pin_memory=True, drop_last=True)
    model = trained_yolov8n(model_path).cuda().half().to(memory_format=torch.channels_last)

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return best_classes(model(pixels.permute(0, 3, 1, 2).half() / 255))

    step = torch.compile(forward, fullgraph=True) if compiles else forward
    given = torch.zeros(batch, SIDE, SIDE, 3, dtype=torch.uint8, device="cuda")
    for _ in range(3):
        step(given)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        candidates = step(given)

    copies = torch.cuda.Stream()
    running, start = None, 0.0
    counts: list[int] = []
    for index, (pixels, ways_back) in enumerate(loader):
        # This batch is copied while the one before it runs.
        with torch.cuda.stream(copies):
            arrived = pixels.cuda(non_blocking=True)
        if running is not None:
            counts += [len(rows) for rows in detections(candidates, running, 0.25)]
        if index == skipped:
            start, counts = time.perf_counter(), []
        torch.cuda.current_stream().wait_stream(copies)
        arrived.record_stream(torch.cuda.current_stream())
        given.copy_(arrived)
        graph.replay()
        running, end = ways_back, time.perf_counter()
    return {"rate": len(counts) / (end - start), "objects": sum(counts) / len(counts)}


def reference(model_path: str, paths: list[str], truth: Path) -> dict[str, float]:
    import cv2
    import onnxruntime
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def resize(pixels: Tensor, rows: int, columns: int) -> Tensor:
        return torch.tensor(cv2.resize(pixels.numpy(), (columns, rows)))

    session = onnxruntime.InferenceSession(model_path)
    objects: list[dict[str, Any]] = []
    results = []
    for image, path in enumerate(paths):
        square, way_back = letterbox(torch.tensor(cv2.imread(path, cv2.IMREAD_COLOR_RGB)), resize)
        (output,) = session.run(None, {"images": (square.permute(2, 0, 1)[None] / 255).numpy()})
        for x1, y1, x2, y2, score, kind in detections(best_classes(torch.tensor(output)), way_back[None], 1e-3)[
            0
        ].tolist():
            results.append({"image_id": image, "category_id": kind, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        label_file = truth / f"{Path(path).stem}.txt"
        for line in label_file.read_text().splitlines() if label_file.exists() else []:
            kind, *shares = map(float, line.split())
            x, y, width, height = (share * side for share, side in zip(shares, way_back[2].tolist(), strict=True))
            place = {"bbox": [x - width / 2, y - height / 2, width, height], "area": width * height, "iscrowd": 0}
            objects.append({"id": len(objects) + 1, "image_id": image, "category_id": kind} | place)
    known = COCO()
    known.dataset = {"info": {}, "annotations": objects, "images": [{"id": image} for image in range(len(paths))]}
    known.dataset["categories"] = [{"id": kind} for kind in range(yolo.CLASSES)]
    known.createIndex()
    evaluation = COCOeval(known, known.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {"map": evaluation.stats[0], "map50": evaluation.stats[1]}


def main() -> None:
    mode, model, list_file, last = sys.argv[1:]
    paths = Path(list_file).read_text().splitlines()
    torch.set_grad_enabled(False)
    if mode == "reference":
        print(json.dumps(reference(model, paths, Path(last))))
    else:
        print(json.dumps(throughput(model, paths, int(last), mode == "compile")))


if __name__ == "__main__":
    main()
