"""Seeded random graphs whose sizes come from data, against ONNX Runtime.

Every tensor in a graph is a matrix of three columns, and each step gives it another number of rows. The values are
small whole numbers, so that both sides make the same choices and the results must be equal.
"""

import os
import random

import numpy as np
import pytest
from onnx_models import assert_same, run_engine, run_onnxruntime, text_model

GRAPHS = int(os.environ.get("TENON_TEST_RANDOM_GRAPHS", "30"))
CONSTANTS = {"zero": 0, "one": 1, "first": [0], "second": [1], "three": [3], "five": [5], "line": [-1]}
CONSTANTS |= {"rows": [-1, 3], "origin": 0.0, "keep": [1.0], "yes": True}

# `a` and `b` are earlier matrices, `y` is the new one, and `@` makes a name the step's own. `n` is a list of one number
# from data, from 0 to 6, and `ok` a mask of a's rows.
COUNT = "@t = Abs({b})  @u = ReduceSum<keepdims=0>(@t)  @v = Cast<to=7>(@u)  @w = Add(@v, second)  @n = Mod(@w, @seven)"
MASK = "@m = ReduceSum<keepdims=0>({a}, second)  @ok = Greater(@m, origin)"
STEPS = [
    "{y} = Compress<axis=0>({a}, @ok)",
    "{y} = Concat<axis=0>({a}, {b})",
    "{y} = Slice({a}, first, @n)",
    "@r = Min(@n, three)  @s = Concat<axis=0>(@r, second)  {y} = Tile({a}, @s)",
    "@s = Concat<axis=0>(@n, first, second, first)  {y} = Pad({a}, @s)",
    "@s = Concat<axis=0>(@n, three)  @r = ReduceSum({a}, first)  {y} = Expand(@r, @s)",
    "@e = Squeeze(@n)  @r = Range(zero, @e, one)  @f = Cast<to=1>(@r)  @c = Unsqueeze(@f, second)"
    "  @s = ReduceSum({a}, first)  {y} = Add(@c, @s)",
    # Two counts that are equal, though nothing shows it.
    "@p = Compress<axis=0>({a}, @ok)  @c = Unsqueeze(@ok, second)  @s = Shape({a})  @x = Expand(@c, @s)"
    "  @f = Reshape({a}, line)  @g = Reshape(@x, line)  @h = Compress(@f, @g)  @q = Reshape(@h, rows)"
    "  {y} = Add(@p, @q)",
    "@p = Compress<axis=0>({a}, @ok)  @q = Neg(@p)  @f = Cast<to=1>(@ok)  @z = NonZero(@f)  @i = Transpose(@z)"
    "  {y} = ScatterND({a}, @i, @q)",
    # Two that may be equal, or 1, or neither, in which case both sides must refuse.
    "@p = Slice({a}, first, three)  @q = Slice({b}, first, @n)  {y} = Sub(@p, @q)",
    "@s = Shape<end=1>({a})  @f = Cast<to=1>(@s)  @g = Mul(@f, @ratio)  @i = Cast<to=7>(@g)"
    "  @l = Concat<axis=0>(@i, three)  @z = ConstantOfShape(@l)  {y} = Concat<axis=0>(@z, {a})",
    "@s = Squeeze({a})  @e = Neg(@s)  {y} = Reshape(@e, rows)",
    "@s = Shape<end=1>({a})  @c = Less(@s, five)  {y} = If(@c) <"
    "then_branch = t () => (@p) {{ @l = Sub(five, @s)  @k = Concat<axis=0>(@l, three)  @z = ConstantOfShape(@k)"
    "  @p = Concat<axis=0>({a}, @z) }}, else_branch = e () => (@q) {{ @q = Slice({a}, second, five) }}>",
    "@e = Squeeze(@n)  @l = SequenceConstruct({a})  @r = Loop(@e, yes, @l)"
    " <body = b (int64 @i, bool @c, seq(float[]) @s)"
    " => (bool @g, seq(float[]) @z) {{ @g = Identity(@c)  @j = Unsqueeze(@i, first)  @k = Min(@j, three)"
    "  @p = Slice({b}, first, @k)  @z = SequenceInsert(@s, @p) }}>  @h = ConcatFromSequence<axis=0>(@r)"
    "  {y} = Slice(@h, first, @most)",
]


def random_model(chance):
    names, lines, constants = ["x", "z"], [], dict(CONSTANTS)
    for number in range(chance.randint(2, 5)):
        text = f"{COUNT}  {MASK}  {chance.choice(STEPS)}".replace("@", f"s{number}_")
        lines.append(text.format(a=names[-1], b=chance.choice(names), y=f"y{number}"))
        names.append(f"y{number}")
        constants |= {f"s{number}_seven": [7], f"s{number}_most": [20], f"s{number}_ratio": chance.uniform(0.1, 1.5)}
    body = "\n".join(lines)
    return text_model(f"g (float[N,3] x, float[M,3] z) => (float[?,3] {names[-1]}) {{ {body} }}", **constants)


@pytest.mark.parametrize("seed", range(GRAPHS))
def test_a_random_graph(load, seed):
    chance, numbers = random.Random(seed), np.random.default_rng(seed)
    model = random_model(chance)
    engine = load(model, shapes={"N": (1, 9), "M": (1, 6)}, log=lambda _: None)
    compared = 0
    for _ in range(100):
        rows = {"x": chance.randint(1, 9), "z": chance.randint(1, 6)}
        inputs = {name: np.float32(numbers.integers(-3, 4, (count, 3))) for name, count in rows.items()}
        try:
            expected = run_onnxruntime(model, inputs)
        except Exception as refusal:
            assert "Sub node" in str(refusal)
            with pytest.raises(Exception, match="needs the sizes"):
                engine(inputs)
            continue
        assert_same(run_engine(engine, model, inputs), expected, rtol=0, atol=0)
        compared += 1
        if compared == 8:
            break
    assert compared > 0
