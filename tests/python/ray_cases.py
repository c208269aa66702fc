"""tenon.ray on a local cluster with two CPU workers. test_ray.py runs these in a process apart."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import ray
import tenon.ray
from called_models import product, relu_product
from doc_pages import BIAS, examples, write_classifier

ROWS = 200


@pytest.fixture(scope="module", autouse=True)
def cluster():
    # One more core than actors, for reading.
    ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    yield
    ray.shutdown()


def row(index):
    return np.float32([index, 1, -index, index % 7])


def test_every_row_comes_once_though_a_worker_is_killed(tmp_path):
    record = tmp_path / "killed"

    class Fatal:
        """An input that kills the first worker to read it, in the middle of its batch."""

        def __array__(self, dtype=None, copy=None):
            if not record.exists():
                record.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return np.float32([77, 1, -77, 0])

    def with_inputs(batch):
        inputs = np.empty(len(batch["id"]), object)
        for place, index in enumerate(batch["id"]):
            inputs[place] = Fatal() if index == 77 else np.float32([index, 1, -index, index % 7])
        return {"id": batch["id"], "x": inputs}

    rows = ray.data.range(ROWS, override_num_blocks=20).map_batches(with_inputs, batch_size=None).materialize()
    assert not record.exists()
    # Batches of 10 are split and padded to fit.
    engine = tenon.load(product(4), device="cpu")
    results = tenon.ray.run(rows, engine, batch_size=10, workers=2, device="cpu").take_all()
    assert not Path("/proc", record.read_text(), "cwd").exists()
    assert sorted(result["id"] for result in results) == list(range(ROWS))
    for result in results:
        assert list(result) == ["id", "y"]
        np.testing.assert_array_equal(result["y"], relu_product(row(result["id"])))


def test_the_docs_example(tmp_path):
    write_classifier(tmp_path)
    (text,) = [text for _, text in examples("python.md") if "import ray" in text]
    exec(text, names := {})
    np.testing.assert_allclose(names["best"]["scores"], BIAS, atol=1e-3)


def test_a_cluster_without_a_gpu_is_an_error():
    with pytest.raises(tenon.DeviceError, match="has no GPU"):
        tenon.ray.run(ray.data.range(1), product())
