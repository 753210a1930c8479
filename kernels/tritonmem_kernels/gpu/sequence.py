"""The two kernels that run every model: some phases of one step, or all phases of all steps.

They are given whole buffers and the step's number, never a slice for the step: slices cost host
time, and their changing alignment would compile new kernels. The arguments of a controller or
memory that has no phase in the launch are None, so that other models can share its binary.

Of a memory's tensors they know only `contents`, which they checkpoint and replay. Any other
checkpointed tensor gets its room in `Buffers`, and is left to the memory's stages.
"""

import triton
import triton.language as tl

from tritonmem_kernels.gpu.controller import controller_phase
from tritonmem_kernels.gpu.phases import STAGE
from tritonmem_kernels.gpu.runtime.access import (
    Span,
    entry,
    load_tile,
    own_span,
    store_tile,
    tile_at,
)
from tritonmem_kernels.gpu.step import (
    Backflow,
    Buffers,
    Flow,
    Gradients,
    checkpoint_at,
    memory_at,
    step_at,
    take_hold,
)

# These change with the step, the sequence length or the batch size, and must compile nothing new.
sequence_kernel = triton.jit(
    do_not_specialize=[
        "start",
        "steps",
        "segment_length",
        "kept_steps",
        "reads_ptr",
        "step_stride",
        "row_stride",
    ]
)


@sequence_kernel
def forward_kernel(
    start: tl.tensor,
    steps: tl.tensor,
    controller: tl.tuple,
    buffers: Buffers,
    segment_length: tl.tensor,
    reads_ptr: tl.tensor,
    step_stride: tl.tensor,
    row_stride: tl.tensor,
    final: tl.tuple,
    kept_steps: tl.tensor,
    STRETCH: tl.constexpr,
    SIZES: tl.constexpr,
    SLOTS: tl.constexpr,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
    MEMORY_STAGE: tl.constexpr,
) -> None:
    if buffers is not None:
        span = own_span(SLOTS, TILING)
        held = take_hold(memory_at(buffers.given.contents, 0, span, TILING), span, TILING)
    for turn in range(steps if STRETCH.whole else 1):
        t = start + turn
        if buffers is not None:
            step = step_at(t, steps, kept_steps, buffers, span, TABLE)
            segment, offset = t // segment_length, t % segment_length
            saved = (offset == segment_length - 1) & (t < steps - 1)
            running_ptr = memory_at(buffers.between.contents, 0, span, TILING)
            start_ptr = checkpoint_at(segment, buffers, span, TILING)
            stop_ptr = memory_at(buffers.checkpoints.contents, segment, span, TILING)
            flow = Flow(
                tl.where(offset == 0, start_ptr, running_ptr),
                tl.where(saved, stop_ptr, running_ptr),
                reads_ptr + t.to(tl.int64) * step_stride + span.row * row_stride,
                final,
            )
        for i in tl.static_range(len(STRETCH.kinds)):
            if i > 0 or STRETCH.whole:
                tl.debug_barrier()
            if STRETCH.kinds[i] == STAGE:
                held = MEMORY_STAGE(STRETCH.numbers[i], held, step, flow, span, TABLE, TILING)
            else:
                controller_phase(STRETCH, i, t, controller, None, SIZES)
        if buffers is not None and TILING.resident:  # noqa: SIM102 - this `if` is the compiler's
            if saved | step.last:
                store_tile(flow.new_ptr, tile_at(0, span, TILING), held)


@triton.jit
def replay(
    start: tl.tensor,
    stop: tl.tensor,
    start_ptr: tl.tensor,
    buffers: Buffers,
    span: Span,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
    WRITE: tl.constexpr,
) -> None:
    """Rebuild the contents after each of steps `start` to `stop` − 1.

    Writes are elementwise, so a tile stays in registers through the whole segment.
    """
    for offset in range(0, TILING.span_slots, TILING.tile_slots):
        tile = tile_at(offset, span, TILING)
        memory = load_tile(start_ptr, tile)
        for t in range(start, stop):
            step = step_at(t, stop, None, buffers, span, TABLE)
            if not step.hold:
                memory = WRITE(memory, step, tile, TABLE, TILING)
            store_tile(memory_at(buffers.between.contents, t - start, span, TILING), tile, memory)
    tl.debug_barrier()


@sequence_kernel
def backward_kernel(
    start: tl.tensor,
    steps: tl.tensor,
    controller: tl.tuple,
    gradients: tl.tuple,
    buffers: Buffers,
    segment_length: tl.tensor,
    reads_ptr: tl.tensor,
    step_stride: tl.tensor,
    row_stride: tl.tensor,
    grads: Gradients,
    STRETCH: tl.constexpr,
    SIZES: tl.constexpr,
    SLOTS: tl.constexpr,
    TABLE: tl.constexpr,
    TILING: tl.constexpr,
    MEMORY_STAGE: tl.constexpr,
    WRITE: tl.constexpr,
) -> None:
    """`gradients` are the controller's and `grads` the memory's; `reads_ptr` is to a gradient."""
    if buffers is not None:
        span = own_span(SLOTS, TILING)
        grad_final_ptr = memory_at(grads.final.contents, 0, span, TILING)
        grad_state_ptr = memory_at(grads.state.contents, 0, span, TILING)
        held = take_hold(grad_final_ptr, span, TILING)
    # Addresses that were hoisted out of this loop would take the registers that the tiles need.
    for turn in tl.range(steps if STRETCH.whole else 1, disable_licm=True):
        t = start - turn
        if buffers is not None:
            step = step_at(t, steps, None, buffers, span, TABLE)
            offset = t % segment_length
            checkpoint_ptr = checkpoint_at(t // segment_length, buffers, span, TILING)
            replayed_ptr = memory_at(buffers.between.contents, offset - 1, span, TILING)
            flow = Backflow(
                tl.where(offset == 0, checkpoint_ptr, replayed_ptr),
                tl.where(step.last, grad_final_ptr, grad_state_ptr),
                grad_state_ptr,
                reads_ptr + t.to(tl.int64) * step_stride + span.row * row_stride,
                grads.interface + entry(t) * TABLE.interface_size,
                grads,
            )
        for i in tl.static_range(len(STRETCH.kinds)):
            if i > 0 or STRETCH.whole:
                tl.debug_barrier()
            if STRETCH.kinds[i] == STAGE:
                if STRETCH.numbers[i] == 0:  # noqa: SIM102 - this `if` is the compiler's
                    if (offset > 0) & (step.last | (offset == segment_length - 1)):
                        replay(t - offset, t, checkpoint_ptr, buffers, span, TABLE, TILING, WRITE)
                held = MEMORY_STAGE(STRETCH.numbers[i], held, step, flow, span, TABLE, TILING)
            else:
                controller_phase(STRETCH, i, t, controller, gradients, SIZES)
    if buffers is not None and TILING.resident:
        store_tile(grad_state_ptr, tile_at(0, span, TILING), held)
