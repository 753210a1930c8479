"""The matrix products, against torch's."""

import pytest
import torch

from tritonmem_kernels.contract import Product
from tritonmem_kernels.cpu.product import multiply, pack, product
from tritonmem_kernels.cpu.runtime.launch import Kernel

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


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 0, 3), (7, 3000, 701), (403, 261, 131)], ids=str)
def test_multiply(shape, layout):
    rows, depth, columns = shape
    x, weight = layout(whole_numbers(rows, depth)), layout(whole_numbers(depth, columns))
    bias, room = whole_numbers(columns), torch.full((2, rows, columns + 1), torch.nan)
    plain, biased = room[..., :-1]
    multiply([Product(plain, x, weight), Product(biased, x, weight, bias)])
    assert plain.equal(x @ weight)
    assert biased.equal(bias + x @ weight)
    assert room[..., -1].isnan().all()


@Kernel
def _product(_, out, x, tiles):
    product(out, x, tiles)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("sizes", [(0, 5), (3, 0), (20, 100), (64, 1), (131, 70)], ids=str)
def test_packed_blocks_act_as_one_weight(sizes, layout, backward):
    blocks = [layout(whole_numbers(77, size)) for size in sizes]
    weight = torch.cat(blocks, 1) if backward else torch.cat(blocks, 1).T
    x, out = whole_numbers(6, weight.shape[0]), torch.ones(6, weight.shape[1])
    _product(1, 0, out, x, pack([[whole_numbers(200, 200)], blocks], backward)[1])
    assert out.equal(1 + x @ weight)
