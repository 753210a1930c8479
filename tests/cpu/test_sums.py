"""Long sums over slots lose nothing to float32."""

import torch

from tritonmem import LRUAMemory, LRUAState


def test_a_read_of_many_equal_slots_is_their_value():
    memory = LRUAMemory(2**22 - 3, 1, heads=1)
    state = memory.initial_state(1)
    state = LRUAState(state.contents + 0.1, state.read_weights, state.write_weights, state.usage)
    reads, _ = memory(torch.zeros(1, memory.interface_size), state)
    torch.testing.assert_close(reads, torch.full((1, 1, 1), 0.1), rtol=1e-5, atol=0)
