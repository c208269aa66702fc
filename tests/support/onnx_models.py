"""Small ONNX models, and running them through the program."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

node = helper.make_node


def tensor_info(name, example, shape=None):
    dtype = helper.np_dtype_to_tensor_dtype(np.asarray(example).dtype)
    return helper.make_tensor_value_info(name, dtype, np.shape(example) if shape is None else shape)


def make_graph(nodes, inputs=(), outputs=("y",), constants=None):
    """`inputs` are value infos; `outputs` are names, whose types are left for the runtime to work out."""
    initializers = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(nodes, "test", inputs, results, initializers)


def make_model(nodes, inputs, outputs=("y",), constants=None, opset=18, shapes=None):
    """`inputs` are example arrays by name. `shapes` overrides their declared shapes, to make sizes dynamic."""
    infos = [tensor_info(name, value, (shapes or {}).get(name)) for name, value in inputs.items()]
    graph = make_graph(nodes, infos, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def random_floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def run_file(tenon, device, path, inputs, *flags):
    """The outputs by name. A failure raises RuntimeError with the program's message."""
    given, results = path.parent / "inputs.npz", path.parent / "outputs.npz"
    np.savez(given, **inputs)
    files = ("--inputs", given, "--outputs", results)
    result = tenon("run", path, *files, "--device", device, "--precision", "fp32", *flags, check=False)
    if result.returncode != 0:
        assert result.returncode == 1, result.stderr
        raise RuntimeError(result.stderr)
    with np.load(results) as arrays:
        return dict(arrays)


def run_model(tenon, device, folder, model, inputs, *flags):
    path = folder / "model.onnx"
    onnx.save(model, path)
    return run_file(tenon, device, path, inputs, *flags)


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in model.graph.output), session.run(None, inputs), strict=True))


def assert_same(actual, expected, rtol, atol):
    """The same names, types and shapes; floats within the tolerance, and everything else exactly."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


def foreign_model(op, domain, operands, given=1, outputs=1, version=18, **attributes):
    """One node and its inputs. The first `given` operands are inputs of the model, the rest and any TensorProto are
    constants, and None leaves one out. `outputs` is a count, or the numbers of those that are wanted."""
    named = {f"x{i}": value for i, value in enumerate(operands) if value is not None}
    packed = {name: value for name, value in named.items() if isinstance(value, onnx.TensorProto)}
    arrays = {name: np.array(value, order="C") for name, value in named.items() if name not in packed}
    inputs = {name: value for name, value in arrays.items() if int(name[1:]) < given}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" * (i in wanted) for i in range(max(wanted) + 1)]
    layer = node(op, [f"x{i}" * (f"x{i}" in named) for i in range(len(operands))], results, domain=domain, **attributes)
    constants = {name: value for name, value in arrays.items() if name not in inputs}
    model = make_model([layer], inputs, [name for name in results if name], constants, version)
    for name, tensor in packed.items():
        model.graph.initializer.append(tensor)
        model.graph.initializer[-1].name = name
    if domain:
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, inputs


def text_model(text, opset=18, **constants):
    """From ONNX's text form. Keywords become initialisers, with Python's floats as float32."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]>\n{text}')
    for name, value in constants.items():
        array = np.asarray(value)
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def run_engine(engine, model, inputs):
    """The outputs by name of an engine from the Python package."""
    results = engine(inputs)
    return results if isinstance(results, dict) else {model.graph.output[0].name: results}
