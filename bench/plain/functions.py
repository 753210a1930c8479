"""The six functions. `xp` is the framework; the other arguments are `tritonmem.functional`'s."""

from bench.plain.pytorch import Array, Framework


def cosine_similarity(xp: Framework, keys: Array, memory: Array, scale: Array = None) -> Array:
    # Scaling the small arrays spares a normalised copy of the memory.
    key_factors = xp.rsqrt((keys * keys).sum(-1, keepdims=True) + 1e-12)
    keys = keys * (key_factors if scale is None else scale * key_factors)
    inverse_norms = xp.rsqrt((memory * memory).sum(-1) + 1e-12)
    return keys @ memory.swapaxes(1, 2) * inverse_norms[:, None]


def content_weights(xp: Framework, keys: Array, memory: Array, strength: Array) -> Array:
    return xp.softmax(cosine_similarity(xp, keys, memory, strength[..., None]))


def circular_shift(xp: Framework, weights: Array, shift: Array) -> Array:
    taps = shift.shape[-1]
    middle = taps // 2
    shifted = shift[..., middle : middle + 1] * weights
    for tap in range(taps):
        if tap != middle:
            shifted = shifted + shift[..., tap : tap + 1] * xp.roll(weights, tap - middle, -1)
    return shifted


def sharpen(xp: Framework, weights: Array, gamma: Array) -> Array:
    """Leaves out tritonmem's clamp, as no weight here is negative."""
    return xp.softmax(gamma[..., None] * xp.log(weights + 1e-16))


def erase_add(xp: Framework, memory: Array, weights: Array, erase: Array, add: Array) -> Array:
    # Each framework gets the form it runs fastest: `torch.compile` fuses broadcasts into one pass,
    # while eager PyTorch and JAX differentiate matrix products much faster.
    columns = [weights[:, head, :, None] for head in range(weights.shape[1])]
    for head, column in enumerate(columns):
        row = erase[:, head, None]
        memory = memory * (1 - (column * row if xp.inductor else column @ row))
    if not xp.inductor:
        return memory + weights.swapaxes(1, 2) @ add
    for head, column in enumerate(columns):
        memory = memory + column * add[:, head, None]
    return memory


def lrua_write(
    xp: Framework, memory: Array, usage: Array, read_weights: Array, values: Array, gate: Array
) -> tuple[Array, Array]:
    least = xp.least_one_hot(usage, gate.shape[1])
    write_weights = least + gate[..., None] * (read_weights - least)
    memory = memory * (1 - least[:, 0, :, None]) + write_weights.swapaxes(1, 2) @ values
    return memory, write_weights
