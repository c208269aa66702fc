"""Small float networks with the shapes that quantisation has to handle, and samples for them."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx_models import run_onnxruntime


class Net:
    """Each node is named as its output."""

    def __init__(self, shape, dtype=np.float32, opset=17):
        self.shape, self.dtype, self.opset = shape, np.dtype(dtype), opset
        self.nodes, self.constants = [], {}
        self.random = np.random.default_rng(0)

    def add(self, op, name, *inputs, outputs=None, **attributes):
        names = [
            value if isinstance(value, str) else self.constant(f"{name}.{i}", value) for i, value in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(op, names, outputs or [name], name, **attributes))
        return outputs or name

    def constant(self, name, value):
        value = np.asarray(value)
        self.constants[name] = value.astype(self.dtype) if value.dtype == np.float64 else value
        return name

    def normal(self, *shape, fan_in=1):
        return self.random.standard_normal(shape) / np.sqrt(fan_in)

    def conv(self, name, x, inputs, outputs, size=3, stride=1, group=1, bias=True):
        weights = self.normal(outputs, inputs // group, size, size, fan_in=inputs // group * size * size / 2)
        operands = [weights, self.normal(outputs) / 4] if bias else [weights]
        return self.add("Conv", name, x, *operands, pads=[size // 2] * 4, strides=[stride] * 2, group=group)

    def linear(self, name, x, inputs, outputs):
        product = self.add("MatMul", name, x, self.normal(inputs, outputs, fan_in=inputs))
        return self.add("Add", f"{name}+", self.normal(outputs) / 4, product)

    def silu(self, name, x):
        return self.add("Mul", name, x, self.add("Sigmoid", f"{name}.gate", x))

    def save(self, path, outputs=None, metadata=None):
        """`outputs` maps names to (dtype, rank). By default it is the last node's, of rank 2."""
        outputs = outputs or {self.nodes[-1].output[0]: (self.dtype, 2)}

        def port(name, dtype, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

        results = [port(name, dtype, [None] * rank) for name, (dtype, rank) in outputs.items()]
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph(self.nodes, "test", [port("x", self.dtype, self.shape)], results, constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)
        helper.set_model_props(model, metadata or {})
        onnx.save(model, path)
        return path


def convolutional(batch="batch", **options):
    """A stem, a residual block with a shortcut, a split and a concatenation, a depthwise layer and a classifier."""
    net = Net([batch, 3, 16, 16], **options)
    x = net.add("Relu", "stem.relu", net.conv("stem", "x", 3, 16))
    x = net.add("MaxPool", "pool", x, kernel_shape=[2, 2], strides=[2, 2])
    statistics = [
        net.random.uniform(0.5, 1.5, 16),
        net.normal(16) / 4,
        net.normal(16) / 4,
        net.random.uniform(0.5, 2, 16),
    ]
    y = net.add("BatchNormalization", "norm", net.conv("a", x, 16, 16, bias=False), *statistics)
    y = net.conv("b", net.add("Relu", "a.relu", y), 16, 32)
    x = net.add("Relu", "block", net.add("Add", "sum", y, net.conv("shortcut", x, 16, 32, size=1, bias=False)))
    left, right = net.add(
        "Split", "split", net.silu("c.silu", net.conv("c", x, 32, 32, size=1)), outputs=["left", "right"], axis=1
    )
    y = net.add("Add", "residual", right, net.silu("d.silu", net.conv("d", right, 16, 16)))
    x = net.silu("e.silu", net.conv("e", net.add("Concat", "joined", left, right, y, axis=1), 48, 32, size=1))
    x = net.add("Relu", "depthwise.relu", net.conv("depthwise", x, 32, 32, group=32))
    x = net.add("Flatten", "flat", net.add("GlobalAveragePool", "mean", x))
    net.add("Gemm", "y", x, net.normal(10, 32, fan_in=32), net.normal(10) / 4, transB=1)
    return net


def transformer(norm_first=True):
    """One block whose norms give a few channels thirty times the size of the rest."""
    net = Net(["batch", "tokens", 32])
    sizes = np.where(np.arange(32) % 11 == 0, 30.0, 1.0)

    def norm(name, x):
        return net.add("LayerNormalization", name, x, sizes, net.normal(32) / 4)

    def after_norm(name, x, outputs):
        result = net.linear(name, x, 32, outputs)
        net.constants[f"{name}.1"] /= sizes[:, None].astype(np.float32)
        return result

    normed = norm("norm1", "x")
    q, k, v = (after_norm(name, normed, 32) for name in "qkv")
    scores = net.add(
        "MatMul", "scores", net.add("Mul", "scaled", q, 0.2), net.add("Transpose", "kt", k, perm=[0, 2, 1])
    )
    mixed = net.add("MatMul", "mixed", net.add("Softmax", "weights", scores, axis=-1), v)
    kept = "x" if norm_first else net.add("Div", "evened", normed, sizes)
    x = net.add("Add", "stream", kept, net.linear("out", mixed, 32, 32))
    hidden = net.add("Relu", "hidden", after_norm("up", norm("norm2", x), 64))
    net.add("Add", "y", x, net.linear("down", hidden, 64, 32))
    return net


def random_samples(count, *shape, dtype=np.float32):
    return np.random.default_rng(1).standard_normal((count, 1, *shape)).astype(dtype)


def save_samples(samples, folder="samples"):
    Path(folder).mkdir()
    for index, sample in enumerate(samples):
        np.savez(Path(folder, f"{index:03}.npz"), x=sample)
    return folder


def outputs_of(path, samples, name="y"):
    model = onnx.load(path)
    return np.concatenate([run_onnxruntime(model, {"x": sample})[name].ravel() for sample in samples]).astype(
        np.float64
    )


def held_out_error(float_path, quantized_path, samples, name="y"):
    """As `tenon quantize` defines it, measured by ONNX Runtime. The samples' count is a multiple of five."""
    expected, actual = (outputs_of(path, samples[4::5], name) for path in (float_path, quantized_path))
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


class Quantized:
    """A Q/DQ model, to be asked about."""

    def __init__(self, path):
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        self.nodes = {node.name: node for node in self.model.graph.node}
        self.producers = {name: node for node in self.model.graph.node for name in node.output}
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in self.model.graph.initializer}
        # By tensor: the scale and the zero point.
        self.grids = {
            self.producers[node.input[0]].input[0]: tuple(self.constants[name] for name in node.input[1:])
            for node in self.model.graph.node
            if node.op_type == "DequantizeLinear" and node.input[0] in self.producers
        }

    def reads_rounded(self, node, index=0):
        source = self.producers.get(self.nodes[node].input[index])
        return source is not None and source.op_type == "DequantizeLinear"

    def weights(self, node):
        """The 8-bit values, their scales and their zero points."""
        return [self.constants[name] for name in self.producers[self.nodes[node].input[1]].input]
