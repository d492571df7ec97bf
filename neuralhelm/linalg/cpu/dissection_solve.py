"""Substitution with the factors of a nested dissection, as `dissection_factor` lays them out.

Each box works on a vector the size of its front. With one field, a pack holds `LANES` places of it; with several, `x`
is (node, `LANES`) and a pack holds one place of every field, so that they share one pass over the factors.
"""

import numpy as np

from neuralhelm.linalg.cpu.dissection_tables import child_of, padded
from neuralhelm.linalg.cpu.runtime import kernel
from neuralhelm.linalg.cpu.simd import (
    LANES,
    load,
    prefetch,
    read,
    store,
    subtract_product,
    total,
    transpose,
    write,
    zeros_for,
)

# How many entries ahead the factors are fetched. Rows are too short for the processor to run that far ahead by itself.
_AHEAD = 1024


@kernel
def _copy(width: int, source: np.ndarray, place: int, target: np.ndarray, to: int) -> None:
    if width == 1:
        write(target, to, read(source, place))
    else:
        store(target, to * LANES, LANES, load(source, place * LANES, LANES))


@kernel
def _add(width: int, source: np.ndarray, place: int, target: np.ndarray, to: int) -> None:
    if width == 1:
        write(target, to, read(target, to) + read(source, place))
    else:
        store(target, to * LANES, LANES, load(target, to * LANES, LANES) + load(source, place * LANES, LANES))


@kernel
def _clear(vectors: np.ndarray, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(vectors, at, stop - at, zeros_for(vectors))


@kernel
def forward_boxes(
    start: int,
    stop: int,
    roots: np.ndarray,
    length: int,
    kinds: np.ndarray,
    boxes: np.ndarray,
    nodes: np.ndarray,
    lifts: np.ndarray,
    swaps: np.ndarray,
    factors: np.ndarray,
    x: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Apply (L D)^-1 over the `length` boxes up to each of ``roots[start:stop]``."""
    width = x.shape[1]
    for run in range(start, stop):
        for index in range(roots[run] - length + 1, roots[run] + 1):
            box = boxes[index]
            kind = kinds[box.kind]
            vector, cut, size, lift, row = box.vector, kind.cut, kind.size, kind.first_lift, box.first_entry
            _clear(vectors, vector * width, padded((vector + size) * width))
            for k in range(cut):
                _copy(width, x, box.origin + read(nodes, kind.first_node + k), vectors, vector + k)
            for which in range(kind.children):
                child = boxes[child_of(index, kind, which)]
                child_kind = kinds[child.kind]
                for place in range(child.vector + child_kind.cut, child.vector + child_kind.size):
                    _add(width, vectors, place, vectors, vector + read(lifts, lift))
                    lift += 1
            for k in range(cut):
                node, swap = box.origin + read(nodes, kind.first_node + k), read(swaps, box.first_swap + k)
                if width == 1:
                    value = read(vectors, vector + swap)
                    if swap != k:
                        _copy(1, vectors, vector + k, vectors, vector + swap)
                    write(x, node, read(factors, row + k) * value)
                    # Whole packs overrun the row at both ends, into places that are not read again.
                    for j in range((k + 1) & -LANES, size, LANES):
                        prefetch(factors, row + j + _AHEAD)
                        pack = subtract_product(load(vectors, vector + j, LANES), value, load(factors, row + j, LANES))
                        store(vectors, vector + j, LANES, pack)
                else:
                    values = load(vectors, (vector + swap) * LANES, LANES)
                    _copy(LANES, vectors, vector + k, vectors, vector + swap)
                    store(x, node * LANES, LANES, read(factors, row + k) * values)
                    for j in range(k + 1, size):
                        prefetch(factors, row + j + _AHEAD)
                        at = (vector + j) * LANES
                        pack = subtract_product(load(vectors, at, LANES), read(factors, row + j), values)
                        store(vectors, at, LANES, pack)
                row += size - k - 1


@kernel
def backward_boxes(
    start: int,
    stop: int,
    roots: np.ndarray,
    length: int,
    kinds: np.ndarray,
    boxes: np.ndarray,
    nodes: np.ndarray,
    lifts: np.ndarray,
    swaps: np.ndarray,
    factors: np.ndarray,
    x: np.ndarray,
    vectors: np.ndarray,
) -> None:
    """Apply U^-1 over the same boxes in reverse. A box finds its ring already solved, and hands on its children's."""
    width = x.shape[1]
    for run in range(start, stop):
        for index in range(roots[run], roots[run] - length, -1):
            box = boxes[index]
            kind = kinds[box.kind]
            vector, cut, size, lift = box.vector, kind.cut, kind.size, kind.first_lift
            if width == 1:
                # Whole packs overrun the row at both ends, and must meet zeros there.
                _clear(vectors, vector, vector + cut)
                _clear(vectors, vector + size, vector + padded(size))
            row = box.first_entry + cut * size - cut * (cut + 1) // 2
            for k in range(cut - 1, -1, -1):
                row -= size - k - 1
                node, swap = box.origin + read(nodes, kind.first_node + k), read(swaps, box.first_swap + k)
                if width == 1:
                    known = zeros_for(vectors)
                    for j in range(padded(size) - LANES, ((k + 1) & -LANES) - 1, -LANES):
                        prefetch(factors, row + j - _AHEAD)
                        known += load(factors, row + j, LANES) * load(vectors, vector + j, LANES)
                    _copy(1, vectors, vector + swap, vectors, vector + k)
                    write(vectors, vector + swap, read(x, node) - total(known))
                else:
                    real = imaginary = zeros_for(vectors)
                    for j in range(size - 1, k, -1):
                        prefetch(factors, row + j - _AHEAD)
                        weight, pack = read(factors, row + j), load(vectors, (vector + j) * LANES, LANES)
                        real += weight.real * pack
                        imaginary += weight.imag * pack
                    _copy(LANES, vectors, vector + swap, vectors, vector + k)
                    values = subtract_product(load(x, node * LANES, LANES) - real, 1j, imaginary)
                    store(vectors, (vector + swap) * LANES, LANES, values)
            for k in range(cut):
                _copy(width, vectors, vector + k, x, box.origin + read(nodes, kind.first_node + k))
            for which in range(kind.children):
                child = boxes[child_of(index, kind, which)]
                child_kind = kinds[child.kind]
                for place in range(child.vector + child_kind.cut, child.vector + child_kind.size):
                    _copy(width, vectors, vector + read(lifts, lift), vectors, place)
                    lift += 1


@kernel
def turn_fields(start: int, stop: int, rows: np.ndarray, columns: np.ndarray, to_rows: bool) -> None:
    """Copy a range of nodes between up to `LANES` fields as (field, node) and as (node, `LANES`), padded with zeros."""
    count, size = rows.shape
    square, turned = np.zeros(LANES * LANES, columns.dtype), np.empty(LANES * LANES, columns.dtype)
    for first in range(start, stop, LANES):
        nodes = min(LANES, stop - first)
        if to_rows:
            for node in range(nodes):
                store(square, node * LANES, LANES, load(columns, (first + node) * LANES, LANES))
            transpose(square, 0, LANES, turned, 0, LANES)
            for field in range(count):
                store(rows, field * size + first, nodes, load(turned, field * LANES, LANES))
        else:
            for field in range(count):
                store(square, field * LANES, LANES, load(rows, field * size + first, nodes))
            transpose(square, 0, LANES, turned, 0, LANES)
            for node in range(nodes):
                store(columns, (first + node) * LANES, LANES, load(turned, node * LANES, LANES))
