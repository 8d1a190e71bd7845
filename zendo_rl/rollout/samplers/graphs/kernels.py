"""Triton kernels over a flat list of tokens, each with a slot of the cache and a position in it.

Slots and lengths are data, so a pass has the same shapes whichever games it holds. A row's tokens are
neighbours: `runs` has their number at the first of them, and 0 at the others.
"""

# mypy: allow-untyped-defs
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["length", "window"])
def attend(
    queries, keys, values, out, slots, positions, scale, length, window,
    SHARING: tl.constexpr, DIM: tl.constexpr, HEADS: tl.constexpr, WIDE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One token, and the query heads that share one key head. HEADS and WIDE are SHARING and DIM, padded."""
    token, head, key_heads = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    end = tl.load(positions + token).to(tl.int32) + 1
    row = (tl.load(slots + token) * key_heads + head) * length * DIM
    h, d = tl.arange(0, HEADS)[:, None], tl.arange(0, WIDE)[None, :]
    own, real = ((token * key_heads + head) * SHARING + h) * DIM + d, (h < SHARING) & (d < DIM)
    query = tl.load(queries + own, real, 0.0)
    best, total = tl.full([HEADS], -float("inf"), tl.float32), tl.full([HEADS], 0, tl.float32)
    mixed = tl.full([HEADS, WIDE], 0, tl.float32)
    for start in range(tl.maximum(end - window, 0), end, BLOCK):
        n = start + tl.arange(0, BLOCK)
        at, seen = row + n[:, None] * DIM + d, (n[:, None] < end) & (d < DIM)
        scores = tl.dot(query, tl.trans(tl.load(keys + at, seen, 0.0)), input_precision="ieee") * scale
        scores = tl.where(n[None, :] < end, scores, -float("inf"))
        new_best = tl.maximum(best, tl.max(scores, 1))
        weights, kept = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
        value = tl.load(values + at, seen, 0.0)
        mixed = mixed * kept[:, None] + tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        best, total = new_best, total * kept + tl.sum(weights, 1)
    tl.store(out + own, mixed / total[:, None], real)


@triton.jit
def convolve(
    inputs, weights, states, out, slots, positions, runs,
    STRIDE: tl.constexpr, CHANNELS: tl.constexpr, TAPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A causal convolution of each channel, then SiLU. A slot's state is a ring of its last inputs."""
    first = tl.program_id(0)
    run = tl.load(runs + first).to(tl.int32)
    if run > 0:
        c, tap = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, TAPS)[:, None]
        real = c < CHANNELS
        state = states + (tl.load(slots + first) * TAPS + tap) * CHANNELS + c[None, :]
        ring = tl.load(state, real[None, :], 0.0)
        for token in range(first, first + run):
            newest = tl.load(positions + token) % TAPS
            ring = tl.where(tap == newest, tl.load(inputs + token * STRIDE + c, real, 0.0)[None, :], ring)
            weight = tl.load(
                weights + c[None, :] * TAPS + (tap + TAPS - 1 - newest) % TAPS, real[None, :], 0.0
            )
            summed = tl.sum(ring.to(tl.float32) * weight.to(tl.float32), 0)
            tl.store(out + token * CHANNELS + c, summed / (1 + tl.exp(-summed)), real)
        tl.store(state, ring, real[None, :])


@triton.jit
def delta_rule(
    mixed, gates, log_rates, biases, states, out, slots, runs,
    STRIDE: tl.constexpr, KEY_HEADS: tl.constexpr, HEADS: tl.constexpr,
    KEY: tl.constexpr, VALUE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The gated delta rule, for some values of one head. The state is read and written once, in place.

    `mixed` has each token's queries, keys and values, and `gates` its strengths and decays, not yet squashed.
    """
    first, head = tl.program_id(0), tl.program_id(1)
    run = tl.load(runs + first).to(tl.int32)
    if run > 0:
        k, v = tl.arange(0, KEY), head * VALUE + tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
        stored = states + (tl.load(slots + first) * HEADS * VALUE + v[:, None]) * KEY + k[None, :]
        state = tl.load(stored)
        rate, bias = tl.exp(tl.load(log_rates + head).to(tl.float32)), tl.load(biases + head).to(tl.float32)
        own = head // (HEADS // KEY_HEADS) * KEY + k
        for token in range(first, first + run):
            features = mixed + token * (2 * KEY_HEADS * KEY + HEADS * VALUE)
            query = tl.load(features + own).to(tl.float32)
            key = tl.load(features + KEY_HEADS * KEY + own).to(tl.float32)
            value = tl.load(features + 2 * KEY_HEADS * KEY + v).to(tl.float32)
            query *= tl.rsqrt((tl.sum(query * query, 0) + 1e-6) * KEY)
            key *= tl.rsqrt(tl.sum(key * key, 0) + 1e-6)
            strength = 1 / (1 + tl.exp(-tl.load(gates + token * STRIDE + head).to(tl.float32)))
            decay = tl.load(gates + token * STRIDE + HEADS + head).to(tl.float32) + bias
            softplus = tl.maximum(decay, 0.0) + tl.log(1 + tl.exp(-tl.abs(decay)))
            state *= tl.exp(-rate * softplus)
            state += (strength * (value - tl.sum(state * key[None, :], 1)))[:, None] * key[None, :]
            tl.store(out + token * HEADS * VALUE + v, tl.sum(state * query[None, :], 1))
        tl.store(stored, state)
