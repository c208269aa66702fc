"""The two models that are run inside other programs, with seeded weights."""

from pathlib import Path

import torch
from torch import Tensor, nn

from bench import zoo
from bench.export import write_onnx

NAMES = ("resnet50", "minilm")
SIDE = 224
TOKENS = 128


class MiniLm(nn.Module):
    """The architecture of all-MiniLM-L6-v2, from tokens to the last hidden state."""

    def __init__(self) -> None:
        super().__init__()
        import transformers

        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        self.encoder = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens, attention_mask=mask, return_dict=True).last_hidden_state


def make(name: str) -> nn.Module:
    torch.manual_seed(0)
    with torch.no_grad():
        model = MiniLm() if name == "minilm" else zoo.with_live_layers(zoo.library_model(name, SIDE), SIDE)
    return model.eval()


def inputs(name: str, batch: int) -> dict[str, Tensor]:
    if name == "minilm":
        mask = torch.arange(TOKENS) < torch.randint(TOKENS // 2, TOKENS, (batch, 1))
        return {"tokens": torch.randint(zoo.BERT_VOCABULARY, (batch, TOKENS)), "mask": mask.long()}
    return {"x": zoo.images(batch, SIDE)}


def export(name: str, model: nn.Module, folder: Path) -> Path:
    """With an open batch."""
    examples, path = inputs(name, 2), folder / f"{name}.onnx"
    write_onnx(model, examples, ["y"], {key: {0: "batch"} for key in (*examples, "y")}, path)
    return path
