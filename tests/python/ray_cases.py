"""tenon.ray on a local cluster with two CPU workers. test_ray.py runs these in a process apart."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import ray
import tenon.ray
from called_models import product, relu_product
from doc_pages import BIAS, examples_with, write_classifier

ROWS = 200


@pytest.fixture(scope="module", autouse=True)
def cluster():
    assert (Path.home() / "ray_bootstrap_config.yaml").exists(), "start these through test_ray.py"
    # One more core than actors, for reading.
    ray.init("local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    yield
    ray.shutdown()


def row(index):
    return np.float32([index, 1, -index, index % 7])


class WithFatalRow:
    """A data set whose actors note each batch that they have run. The first to run row 77 is then killed."""

    def __init__(self, rows, journal):
        self.rows, self.journal = rows, journal

    def map_batches(self, actor, **options):
        journal = self.journal

        class Mortal(actor):
            def __call__(self, batch):
                result = super().__call__(batch)
                is_fatal = 77 in batch["id"] and not list(journal.glob("77-*"))
                for index in batch["id"]:
                    (journal / f"{index}-{os.getpid()}").touch()
                if is_fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

        return self.rows.map_batches(Mortal, **options)


def test_every_row_comes_once_though_a_worker_is_killed(tmp_path):
    rows = ray.data.from_items([{"id": index, "x": row(index)} for index in range(ROWS)], override_num_blocks=10)
    # Batches of 10 are split and padded to fit.
    engine = tenon.load(product(4), device="cpu")
    results = tenon.ray.run(WithFatalRow(rows, tmp_path), engine, batch_size=10, workers=2, device="cpu").take_all()
    # Two processes ran the fatal row, and also the batch before it in its block.
    assert [len(list(tmp_path.glob(f"{index}-*"))) for index in (60, 77)] == [2, 2]
    assert sorted(result["id"] for result in results) == list(range(ROWS))
    for result in results:
        assert list(result) == ["id", "y"]
        np.testing.assert_array_equal(result["y"], relu_product(row(result["id"])))


@pytest.mark.parametrize("text", examples_with("import ray", "serve.md"), ids=lambda text: "ray")
def test_the_docs_example(text, tmp_path):
    write_classifier(tmp_path)
    exec(text, names := {})
    np.testing.assert_allclose(names["best"]["scores"], BIAS, atol=1e-3)


def test_a_cluster_without_a_gpu_is_an_error():
    with pytest.raises(tenon.DeviceError, match="has no GPU"):
        tenon.ray.run(ray.data.range(1), product())
