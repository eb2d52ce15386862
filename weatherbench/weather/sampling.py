"""Random sampling that several effects share."""

import numpy as np
from numpy.typing import NDArray

from weatherbench.utils.jit import compile_kernel
from weatherbench.weather.intrinsics import multiply_high

_PCG64_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645


def sample_random_bytes(rng: np.random.Generator, count: int) -> NDArray[np.uint8]:
    """Return `count` uniform bytes from the raw 64-bit output of `rng`, a generator of `np.random.default_rng`.

    The output equals that of `rng.bit_generator.random_raw`, which is slower because it makes a call for each word.
    """
    bit_generator = rng.bit_generator
    assert isinstance(bit_generator, np.random.PCG64)
    state = bit_generator.state["state"]
    constants = np.array(
        [divmod(value, 2**64) for value in (state["state"], state["inc"], _PCG64_MULTIPLIER)], np.uint64
    )
    words = np.empty(count // 8 + 1, np.uint64)
    _generate_pcg64_words(constants, words)
    bit_generator.advance(len(words))
    return words.view(np.uint8)[:count]


@compile_kernel
def _generate_pcg64_words(constants: NDArray[np.uint64], out: NDArray[np.uint64]) -> None:
    """Fill `out`. The rows of `constants` are the high and low words of the state, the increment and the multiplier."""
    high, low = constants[0]
    increment_high, increment_low = constants[1]
    multiplier_high, multiplier_low = constants[2]
    for index in range(len(out)):
        high = high * multiplier_low + (low * multiplier_high + multiply_high(low, multiplier_low) + increment_high)
        low = low * multiplier_low + increment_low
        high += np.uint64(low < increment_low)  # the carry
        folded, rotation = high ^ low, high >> np.uint64(58)
        out[index] = folded >> rotation | folded << (-rotation & np.uint64(63))
