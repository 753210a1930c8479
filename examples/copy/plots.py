"""The picture of one sequence: what went in and came out, and where the heads were."""

from matplotlib.figure import Figure
from torch.nn.functional import pad

from examples.common.devices import to_device
from examples.common.plots import panels
from examples.copy.models import Network
from examples.copy.sequences import Batch


def sequence_picture(model: Network, batch: Batch) -> Figure:
    input, target = batch
    trace = model.rnn.trace(
        to_device(input, model.rnn.output.weight.device), model.initial_state(1)
    )
    output = trace.output[-len(target) :].sigmoid().cpu()
    before_answer = (0, 0, 0, 0, len(input) - len(target), 0)
    images = {
        "input": (input + 1) / 2,
        "target": pad(target, before_answer, value=float("nan")),
        "output": pad(output, before_answer, value=float("nan")),
    }
    heights = [1] * len(images)
    if model.rnn.memory is not None:
        for name, weights in (("write", trace.write_weights), ("read", trace.read_weights)):
            # Slots form a ring and the heads start on slot 0, so that one goes in the middle.
            images[f"{name} weights\nby slot"] = weights.amax(2).roll(weights.shape[-1] // 2, -1)
            heights.append(3)
    figure, axes = panels(
        len(images), 1, (8, 0.5 + 0.7 * sum(heights)), sharex=True, height_ratios=heights
    )
    for axis, (name, image) in zip(axes, images.items(), strict=True):
        pixels = image[:, 0].T.cpu().numpy()
        axis.imshow(pixels, cmap="gray", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
        axis.set(ylabel=name, yticks=[])
    axes[-1].set_xlabel("step")
    return figure
