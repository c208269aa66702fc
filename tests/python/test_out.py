"""`out=` with host arrays. stand_in_cases.py has GPU arrays."""

import numpy as np
import pytest
import tenon
from called_models import X, one_operator, product, relu_product, sum_and_difference
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("x", [X, X.tolist()], ids=["as it is", "converted"])
def test_the_output_goes_into_the_array_given(device, x):
    y = np.empty((2, 3), "f4")
    assert tenon.load(product("batch"), device=device)(x, out=y) is y
    assert_array_equal(y, relu_product(X))


def test_several_go_in_order_or_by_name(device):
    engine, (a, b) = tenon.load(sum_and_difference(), device=device), np.empty((2, 2, 4), "f4")
    assert engine(X, X, out=[a, b])["sum"] is a
    assert (a.tolist(), b.any()) == ((2 * X).tolist(), False)
    engine(b=X, a=X, out={"difference": a, "sum": b})
    assert (b.tolist(), a.any()) == ((2 * X).tolist(), False)
    for wrong in (a, [a], {"sum": a, "product": b}):
        with pytest.raises(tenon.ArgumentError, match="each of the outputs 'sum', 'difference'"):
            engine(X, X, out=wrong)
    with pytest.raises(tenon.ArgumentError, match="'difference' must be"):
        engine(X, X, out=[a, b[0]])
    assert not a.any()


@pytest.mark.parametrize(
    "out",
    [
        np.zeros((2, 4), "f4"),
        np.zeros((2, 3)),
        np.zeros((3, 2), "f4").T,
        np.frombuffer(bytes(24), "f4").reshape(2, 3),
        "y",
    ],
)
def test_a_wrong_array_is_refused(device, out):
    with pytest.raises(tenon.ArgumentError, match=r"float32\[2, 3\]|read-only"):
        tenon.load(product(), device=device)(X, out=out)


def test_a_size_from_data_fills_the_start(device):
    out = np.full((1, 4), 9)
    found = tenon.load(one_operator("NonZero", shape=[4]), device=device)(np.float32([0, 1, 0, 1]), out=out)
    assert (found.tolist(), np.shares_memory(found, out)) == ([[1, 3]], True)


def test_an_input_named_out_stays_an_input(device):
    net = tenon.NetworkBuilder()
    net.output("y", net.op("Neg", net.input("out", "float32", [2, 4])))
    assert_array_equal(tenon.load(net.finish(), device=device)(out=X), -X)
