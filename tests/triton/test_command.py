"""`tenon triton`."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from hosted_models import parsed
from small_models import WEIGHTS, assert_refused, linear


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_prints_a_command_that_listens_on_this_machine_alone(tenon, tmp_path):
    repository = tmp_path / "it's $(here)"
    result = tenon(
        "triton", linear(tmp_path / "net.onnx"), "-o", repository, "--precision", "fp16", "--shape", "x=1..8x4"
    )
    flags = dict(word.split("=", 1) for word in shlex.split(result.stdout)[1:])
    assert flags["--model-repository"] == str(repository)
    assert Path(flags["--backend-directory"], "tenon", "libtriton_tenon.so").is_file()
    assert [flags[f"--{name}-address"] for name in ("http", "grpc", "metrics")] == ["127.0.0.1"] * 3
    files = files_in(repository)
    assert files.keys() == {"net/config.pbtxt", "net/1/model.onnx"}
    assert b'"fp16"' in files["net/config.pbtxt"] and b'"x=1..8..8x4"' in files["net/config.pbtxt"]


def test_a_model_gets_a_new_version_and_no_file_is_replaced(tenon, tmp_path):
    model, repository = linear(tmp_path / "net.onnx"), tmp_path / "models"
    assert [json.loads(tenon("triton", model, "-o", repository, "--json").stdout)["version"] for _ in range(2)] == [
        1,
        2,
    ]
    before = files_in(repository)
    assert_refused(
        tenon("triton", model, "-o", repository, "--precision", "fp16", check=False), "config.pbtxt", "--name"
    )
    assert files_in(repository) == before


def test_external_weights_come_along(tenon, tmp_path):
    model = linear(tmp_path / "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    report = json.loads(tenon("triton", model, "-o", tmp_path / "models", "--json").stdout)
    (tmp_path / "weights").unlink()
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(onnx.load(report["file"]).graph.initializer[0]), WEIGHTS)


@pytest.mark.parametrize(
    ("batch", "flags", "most"), [(1, [], 0), (1, ["--max-batch", 16], 16), (2, [], 0), ("n", [], 32)]
)
def test_the_largest_batch(tenon, tmp_path, batch, flags, most):
    result = tenon("triton", linear(tmp_path / "net.onnx", batch), "-o", tmp_path / "models", "--json", *flags)
    assert json.loads(result.stdout)["max_batch"] == most
    assert ("will not be joined" in result.stderr) == (most == 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bert", {}),
        ("deberta-v2", {"relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 16}),
        ("qwen3", {"num_key_value_heads": 1, "use_cache": False}),
    ],
)
def test_requests_to_an_exported_text_model_are_joined(tenon, tmp_path, kind, settings):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(kind, vocab_size=9, **sizes, **settings)
    )

    class Text(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, tokens, mask):
            return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state

    ones, names = torch.ones(2, 5, dtype=torch.long), ["tokens", "mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    path = tmp_path / "net.onnx"
    torch.onnx.export(Text().eval(), (ones, ones.clone()), path, input_names=names, dynamic_axes=axes, dynamo=False)
    assert json.loads(tenon("triton", path, "-o", tmp_path / "models", "--json").stdout)["max_batch"] == 32


@pytest.mark.parametrize(
    ("text", "flags", "words", "status"),
    [
        ("y = Neg(x)", ["--name", "../up"], "--name", 2),
        ("y = Neg(x)", ["--max-batch", 9, "--shape", "x=1..8x4"], "its batch is at most 8", 1),
        ("y = ReduceSum(x)", ["--max-batch", 4], "'y' does not start with the batch", 1),
        ("y = ai.onnx.ml.Binarizer(x)", [], "Binarizer", 1),
    ],
)
def test_what_could_not_be_served_is_refused_and_nothing_is_written(tenon, tmp_path, text, flags, words, status):
    onnx.save(parsed(f"g (float[n, 4] x) => (float[a, b] y) {{ {text} }}"), tmp_path / "net.onnx")
    assert_refused(
        tenon("triton", tmp_path / "net.onnx", "-o", tmp_path / "models", *flags, check=False), words, status=status
    )
    assert not (tmp_path / "models").exists()
