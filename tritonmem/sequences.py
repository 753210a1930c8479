"""The forms a sequence comes in (batch first, unbatched, padded, packed), as one: `[T,B,·]`."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from tritonmem.checks import check_tensor
from tritonmem.ops.modes import find_padding, reset_modes, with_padding


class Batch:
    """A call's checked input.

    Attributes:
        input: `[T,B,input_size]`, zero at padding.
        modes: `[T,B]`, or None if every row simply runs.
        resets: whether any of the modes may be a reset.
    """

    def __init__(
        self,
        input: Tensor | PackedSequence,
        lengths: Tensor | Sequence[int] | None,
        reset: Tensor | None,
        batch_first: bool,
        input_size: int,
        dtypes: Collection[torch.dtype],
        device: torch.device,
    ) -> None:
        self.packed = input if isinstance(input, PackedSequence) else None
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths: expected None, as a PackedSequence has its own")
            check_tensor("input", input.data, ("steps", input_size), dtypes, device)
            pad = pad_packed_sequence
            if (
                torch.compiler.is_compiling()
            ):  # torch 2.11 fails on it instead of breaking the graph
                pad = torch.compiler.disable(pad)
            input, lengths = pad(input, batch_first)
        self.unbatched = isinstance(input, Tensor) and input.dim() == 2
        self.batch_first = batch_first and not self.unbatched
        axes = ("T",) if self.unbatched else ("B", "T") if batch_first else ("T", "B")
        check_tensor("input", input, (*axes, input_size), dtypes, device)

        modes = reset_modes(reset, input.shape[:-1], device)
        self.input = self._time_major(input)
        self.modes = None if modes is None else self._time_major(modes)
        self.resets, self.padding = reset is not None, None
        if lengths is not None:
            self.padding = find_padding(lengths, (self.input.shape[1],), self.input)
            self.modes = with_padding(self.modes, self.padding)
            self.input = self._zero_padding(self.input)

    def restore(self, sequence: Tensor) -> Tensor:
        """Give `[T,B,...]` the input's axes, with zeros at padding."""
        sequence = self._zero_padding(sequence)
        if self.unbatched:
            return sequence.squeeze(1)
        return sequence.transpose(0, 1) if self.batch_first else sequence

    def restore_output(self, output: Tensor) -> Tensor | PackedSequence:
        if self.packed is None:
            return self.restore(output)
        # The input's own order, which sorting again might not reproduce among equal lengths.
        order, batch_sizes = self.packed.sorted_indices, self.packed.batch_sizes
        if order is not None:
            output = output.index_select(1, order)
        is_real = torch.arange(output.shape[1], device="cpu") < batch_sizes[:, None]
        real_rows = is_real.flatten().nonzero()[:, 0].to(output.device)
        data = output.flatten(0, 1).index_select(0, real_rows)
        return PackedSequence(data, batch_sizes, order, self.packed.unsorted_indices)

    def _time_major(self, sequence: Tensor) -> Tensor:
        if self.unbatched:
            return sequence.unsqueeze(1)
        return sequence.transpose(0, 1) if self.batch_first else sequence

    def _zero_padding(self, sequence: Tensor) -> Tensor:
        if self.padding is None:
            return sequence
        return sequence.masked_fill(self.padding[(..., *[None] * (sequence.dim() - 2))], 0)
