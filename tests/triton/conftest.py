import importlib
import json
import sys

import onnx
import onnx.parser
import pytest

from bench.triton.server import PACKAGES, PROGRAM, serving


@pytest.fixture(scope="session")
def clients():
    """tritonclient's two modules, by protocol."""
    sys.path.append(str(PACKAGES))
    pytest.importorskip("grpc")
    return {name: importlib.import_module(f"tritonclient.{name}") for name in ("http", "grpc")}


class Repository:
    def __init__(self, tenon, folder, flags):
        self.tenon, self.folder, self.flags = tenon, folder, flags

    def add(self, name, model, *flags, config=""):
        """Through `tenon triton`. `config` is then appended to the model's configuration."""
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, self.folder.with_name("added.onnx"))
            model = self.folder.with_name("added.onnx")
        report = json.loads(self.tenon("triton", model, "-o", self.folder, "--name", name, "--json", *flags).stdout)
        with (self.folder / name / "config.pbtxt").open("a") as file:
            file.write(config + self.flags)
        return report


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def served(request, tenon, gpu, tmp_path_factory):
    """A server, with `add` to load a model into it. On a machine with no GPU, "gpu" is the stand-in driver."""
    if not PROGRAM.exists():
        pytest.skip("Triton is not installed: run `tools/setup.sh triton`")
    folder = tmp_path_factory.mktemp("triton")
    parameters = (
        {"device": "cpu"} if request.param == "cpu" else {"device": "cuda:0", "kernels": "generic"} if gpu else {}
    )
    text = "".join(f'parameters {{ key: "{k}" value: {{ string_value: "{v}" }} }}\n' for k, v in parameters.items())
    repository = Repository(tenon, folder / "models", text)
    words = repository.add(
        "first", onnx.parser.parse_model('<opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }')
    )["command"][1:]
    variables = {"TENON_CACHE_DIR": folder / "cache", **(gpu if request.param == "gpu" else {})}
    with serving([*words, "--model-control-mode=explicit"], folder / "log", variables) as server:

        def add(name, *arguments, **keywords):
            report = repository.add(name, *arguments, **keywords)
            server.load(name)
            return report

        server.add, server.repository, server.is_stand_in = add, repository, request.param == "gpu" and bool(gpu)
        yield server
