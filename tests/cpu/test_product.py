"""The matrix products, against torch's."""

import pytest
import torch

from tritonmem_kernels.contract import Block, Product, Weight
from tritonmem_kernels.cpu import run
from tritonmem_kernels.cpu.product import FEW_ROWS, multiply, pack, product
from tritonmem_kernels.cpu.runtime.kernel import Kernel

LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "strided": lambda x: x.repeat_interleave(2, 1)[:, ::2],
    "broadcast": lambda x: x[:1, :1].expand_as(x),
}


def whole_numbers(*shape):
    """Sums of their products are exact in any order."""
    return torch.randint(-4, 5, shape).float()


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def _multiply(tensors):
    plain, biased, x, weight, bias = tensors
    multiply([Product(plain, x, weight), Product(biased, x, weight, bias)])
    return []


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (5, 0, 3), (3, 131, 1999), (7, 3000, 701), (403, 261, 131)], ids=str
)
def test_multiply(shape, layout):
    rows, depth, columns = shape
    x, weight = layout(whole_numbers(rows, depth)), layout(whole_numbers(depth, columns))
    bias, room = whole_numbers(columns), torch.full((2, rows, columns + 1), torch.nan)
    plain, biased = room[..., :-1]
    run(_multiply, [plain, biased, x, weight, bias])
    assert plain.equal(x @ weight)
    assert biased.equal(bias + x @ weight)
    assert room[..., -1].isnan().all()


@Kernel
def _product(_, out, x, weight):
    product(out, x, weight)


def _pack_and_multiply(tensors, backward):
    out, x, other, left, top, bottom = tensors
    column = left.shape[1]
    blocks = [Block(left, 0, 0), Block(top, 0, column), Block(bottom, 77 - len(bottom), column)]
    weights = [Weight(200, 200, [Block(other, 0, 0)]), Weight(77, column + top.shape[1], blocks)]
    _product(1, 0, out, x, pack(weights, backward, len(x))[1])
    return []


@pytest.mark.parametrize("rows", [FEW_ROWS, FEW_ROWS + 2])
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("sizes", [(0, 5), (3, 0), (20, 100), (64, 1), (131, 70)], ids=str)
def test_packed_blocks_act_as_one_weight(sizes, layout, backward, rows):
    """They leave gaps, as a GRU's do."""
    shapes = (60, sizes[0]), (40, sizes[1]), (11, sizes[1])
    left, top, bottom = blocks = [layout(whole_numbers(*shape)) for shape in shapes]
    weight = torch.zeros(77, sum(sizes))
    weight[:60, : sizes[0]], weight[:40, sizes[0] :], weight[66:, sizes[0] :] = left, top, bottom
    weight = weight if backward else weight.T
    x, out = whole_numbers(rows, weight.shape[0]), torch.ones(rows, weight.shape[1])
    run(_pack_and_multiply, [out, x, whole_numbers(200, 200), *blocks], backward)
    assert out.equal(1 + x @ weight)
