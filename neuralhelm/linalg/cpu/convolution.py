"""A complex convolution over channels, fused with a gate on its input and a skip connection."""

import numpy as np

from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import LANES, load, read, store, zeros_for

_BLOCK = 4 * LANES


@kernel
def convolve_rows(
    start: int,
    stop: int,
    taps: np.ndarray,
    weights: np.ndarray,
    size: int,
    padding: int,
    is_gated: bool,
    gate: np.ndarray,
    fields: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill a range of rows of `out`, (k, outputs, my, mx), from `fields`, (k, channels, ny, nx).

    Each tap is (channel, row, column) in the `size` x `size` window; row `size` means the centre without the gate.
    `weights` is (pairs of outputs, taps, 4): the real and imaginary part for each of the two.
    """
    count, channels, ny, nx = fields.shape
    _, outputs, my, mx = out.shape
    # The last `size` rows of each channel, gated and padded with zeros, and then the row for the skip connection.
    width = (max(nx + padding, mx + size) // _BLOCK + 1) * _BLOCK + LANES
    ring = np.zeros(channels * (size + 1) * width, fields.dtype)
    places = np.empty(len(taps), np.intp)
    for field in range(count):
        for y in range(start - size + 1, stop):
            row = y + size - 1 - padding
            for channel in range(channels):
                first, target = (field * channels + channel) * ny, channel * (size + 1) * width + padding
                for x in range(0, nx, LANES):
                    present = nx - x if 0 <= row < ny else 0
                    value = load(fields, (first + row) * nx + x, present)
                    if is_gated:
                        value = load(gate, (channel * ny + row) * nx + x, present) * value
                        centre = load(fields, (first + y) * nx + x, nx - x if y >= start else 0)
                        store(ring, target + size * width + x, LANES, centre)
                    store(ring, target + row % size * width + x, LANES, value)
            if y < start:
                continue
            for tap in range(len(taps)):
                slot = size if taps[tap, 1] == size else (y + taps[tap, 1] - padding) % size
                places[tap] = (taps[tap, 0] * (size + 1) + slot) * width + taps[tap, 2]
            for x in range(0, mx, _BLOCK):
                for pair in range(len(weights)):
                    # Sixteen sums stay in registers: two outputs, each weight's two parts, and four packs.
                    a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = c0 = c1 = c2 = c3 = d0 = d1 = d2 = d3 = zeros_for(ring)
                    for tap in range(len(taps)):
                        at, index = read(places, tap) + x, 4 * (pair * len(taps) + tap)
                        v0, v1 = load(ring, at, LANES), load(ring, at + LANES, LANES)
                        v2, v3 = load(ring, at + 2 * LANES, LANES), load(ring, at + 3 * LANES, LANES)
                        a, b = read(weights, index), read(weights, index + 1)
                        c, d = read(weights, index + 2), read(weights, index + 3)
                        a0, a1, a2, a3 = a0 + a * v0, a1 + a * v1, a2 + a * v2, a3 + a * v3
                        b0, b1, b2, b3 = b0 + b * v0, b1 + b * v1, b2 + b * v2, b3 + b * v3
                        c0, c1, c2, c3 = c0 + c * v0, c1 + c * v1, c2 + c * v2, c3 + c * v3
                        d0, d1, d2, d3 = d0 + d * v0, d1 + d * v1, d2 + d * v2, d3 + d * v3
                    at, i = ((field * outputs + 2 * pair) * my + y) * mx + x, np.complex64(1j)
                    sums = (a0, b0, c0, d0), (a1, b1, c1, d1), (a2, b2, c2, d2), (a3, b3, c3, d3)
                    for pack, parts in enumerate(sums):
                        left = mx - x - pack * LANES
                        store(out, at + pack * LANES, left, parts[0] + i * parts[1])
                        if 2 * pair + 1 < outputs:
                            store(out, at + my * mx + pack * LANES, left, parts[2] + i * parts[3])


@kernel
def mix_channels(
    start: int, stop: int, transposed: bool, matrices: np.ndarray, fields: np.ndarray, out: np.ndarray
) -> None:
    """``out[k, o] = sum(matrices[o, c] * fields[k, c])`` over a range of places, each of which has its own matrix."""
    outputs, channels, size = matrices.shape
    per_output, per_channel = (size, channels * size) if transposed else (channels * size, size)
    for first in range(start, stop, 64 * LANES):
        last = min(first + 64 * LANES, stop)
        for output in range(outputs):
            for field in range(len(fields)):
                for place in range(first, last, LANES):
                    value = zeros_for(fields)
                    for channel in range(channels):
                        entry = load(matrices, output * per_output + channel * per_channel + place, last - place)
                        value += entry * load(fields, (field * channels + channel) * size + place, last - place)
                    store(out, (field * outputs + output) * size + place, last - place, value)
