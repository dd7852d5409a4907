"""Predicts the times of tilings, well enough to rank them.

The model counts what a block needs of each resource of a multiprocessor. Its constants were fitted to timings on an
H100 and an H200. They describe the kernel more than the GPU, whose own rates come from its properties.
"""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from explorer.core.dtypes import Precision
from explorer.devices import DeviceProperties
from explorer.experiments.common.blocked.geometry import Products

Table = SimpleNamespace  # of arrays, with an element for each tiling

COSTS = SimpleNamespace(
    chunk=35, lines=44, item=84, store=2.9, reduce=1.3, mma=0.57, flat=7.2, word=7.2, ragged=6.8,  # instructions
    bank=0.55, conflict=0.43, mma_bank=0.41, pipe=0.5, convert=0.57,  # rates within a multiprocessor
    l2=77, line=1.3, scatter=6.2, block=66, dram=0.3,  # rates of memory
    start=660, wait=16, serial=7.7, chain=7.2, launch=4770, split=8720, partial=3.0,  # latencies
    power=1.32, waves=0.58, ramp=0.58,  # how they overlap
)  # fmt: skip


class JobFacts(NamedTuple):
    size: Any  # the bytes of an element
    terms: Any  # the real multiply-adds in one multiply-add of elements
    double: Any
    moved: Any  # bytes, if each is read or written once
    outputs: Any  # the bytes of one share's sums


def job_facts(p: Products, precision: Precision) -> JobFacts:
    size, outputs = precision.storage.itemsize, p.batch * p.m * p.n
    read = p.m * p.k * (p.batch if p.a.entry else 1) + p.n * p.k * (p.batch if p.b.entry else 1) * (not p.same)
    terms, moved = precision.flops_per_term / 2, (read + outputs) * size
    return JobFacts(size, terms, precision.is_double, moved, outputs * precision.accumulator.itemsize)


def cycles(c: Table, j: JobFacts, props: DeviceProperties, x: SimpleNamespace = COSTS) -> Any:
    """The predicted time of each candidate, in cycles of a multiprocessor."""
    half, warps, chunks = j.size == 2, c.threads / 32, c.share / c.chunk
    busy = np.where(c.mma, c.items * c.slices, np.ceil(c.items * c.slices / 32))  # warps, counting each pass
    steps = np.ceil(c.chunk / (c.slices * c.step)) * chunks
    loads, products = c.tm + c.tn, c.tm * c.tn * j.terms / (1 + c.mma)  # in one step
    fetched, in_lines = (c.a_bytes + c.b_bytes) * chunks, (c.a_runs > 1) * 1.0 + (c.b_runs > 1)

    fetch = c.a_bytes * np.where(c.a_runs > 1, x.word, x.flat) + c.b_bytes * np.where(c.b_runs > 1, x.word, x.flat)
    copies = (fetch * chunks + c.out_bytes * np.where(c.out_runs > 1, x.ragged, x.flat)) / 512
    reductions = np.where(c.mma, c.slices > 1, np.log2(c.slices)) * c.sum_bytes / 4
    per_item = x.item + c.sums * (x.store + x.reduce * reductions) + steps * products * c.mma * x.mma
    instructions = warps * c.chunks * (x.chunk + x.lines * in_lines) + copies + busy * per_item
    conflicts = x.conflict * (c.tm * (c.a_conflicts - 1) + c.tn * (c.b_conflicts - 1))
    reads = loads * (1 + c.mma * half) + conflicts
    banks = busy * (steps * reads + c.sums * (1 + reductions)) * np.maximum(1, j.size / 4)
    slowdown = np.where(j.double, props.single_flops_per_s / props.double_flops_per_s, 1)
    arithmetic = busy * steps * products * np.where(c.mma, np.where(half, 1, 4), slowdown / 4)
    widening = c.mma * (j.size > 2) * (c.sum_bytes > j.size)
    conversions = widening * busy * (steps * loads + c.sums) * np.sqrt(j.terms)
    runs = x.line * (c.a_runs + c.b_runs) * chunks + x.scatter * c.out_runs
    resources = (
        instructions / 4,
        np.where(c.mma * (j.size > 2), x.mma_bank, x.bank) * banks + (fetched + c.out_bytes) / 128,
        x.pipe * arithmetic,
        x.convert * conversions,
        (fetched + c.out_bytes) / x.l2 + runs + x.block,
    )
    # A norm is between the sum and the largest, as the uses of different resources overlap only in part.
    occupied = sum(resource**x.power for resource in resources) ** (1 / x.power)
    alone = x.start + (c.chunks - 1) * x.wait + x.serial * instructions / warps + x.chain * steps * c.passes

    blocks = np.ceil(c.blocks / props.sm_count)
    resident = np.minimum(c.most // c.threads, (props.shared_bytes + 1024) // (c.shared + 1024))
    waves = np.maximum(1, blocks / resident)
    waves += x.waves * (np.ceil(waves) - waves)
    bytes_per_cycle = props.bytes_per_s / props.single_flops_per_s * 256 * props.sm_count
    limits = blocks * occupied, waves * (alone + occupied), x.dram * j.moved / bytes_per_cycle
    ramp = x.ramp * np.minimum(blocks, resident) * occupied / c.chunks  # the first blocks all load, then all compute
    split = (c.shares > 1) * (x.split + x.partial * c.shares * j.outputs / bytes_per_cycle)
    return x.launch + split + ramp + sum(limit**x.power for limit in limits) ** (1 / x.power)
