"""Discrete Fourier transforms, as products with exact roots of unity, and the short-time transforms built on them."""

import math
from collections.abc import Sequence

import numpy as np
import sympy

from gradoracle.formulas.catalogue import operator
from gradoracle.formulas.shared.algorithms import BUTTERFLIES
from gradoracle.oracle import dtypes
from gradoracle.oracle.domains import Reals
from gradoracle.oracle.errors import require
from gradoracle.oracle.operator import convention, follows
from gradoracle.oracle.resources.limits import require_room
from gradoracle.oracle.scalar.formula import Formula
from gradoracle.oracle.scalar.functions import cospi, sinpi
from gradoracle.oracle.tensor import Tensor, apply, constant, estimate, from_parts
from gradoracle.oracle.tensor_ops import concat, full, padded, rolled, scatter_add, taken_or

_COS = Formula(lambda k, n: cospi(2 * k / n))
_SIN = Formula(lambda k, n: sinpi(2 * k / n))
_LONGEST_DENSE = 64
_LONGEST_DENSE_PRIME = 512
_LONGEST_TABLE = 4096
_WINDOW = Reals(usual=(0.3, 1.4))


class _Transform:
    """Σ_j x_j·exp(sign·2πi·jk/n) along the last axis. Its stages share their tables of roots."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtypes.real_dtype(dtype)
        self.by_butterflies = follows(BUTTERFLIES)
        self._tables: dict[int, Tensor] = {}

    def __call__(self, x: Tensor, sign: int) -> Tensor:
        *batch, n = x.shape
        p = next(factor for factor in range(min(n, _LONGEST_DENSE), 0, -1) if n % factor == 0)
        p = p if p > 1 else next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)
        if p == n or (p == 1 and n <= _LONGEST_DENSE_PRIME):
            return self._dense(x, sign)
        if p == 1:
            return self._by_convolution(x, sign)
        # Cooley and Tukey: j = q·j₁ + j₂ and k = k₁ + p·k₂.
        q = n // p
        twiddled = self(x.reshape((*batch, p, q)).mT, sign) * self._roots(sign * np.outer(range(q), range(p)), n)
        return self(twiddled.mT, sign).mT.reshape(x.shape)

    def _dense(self, x: Tensor, sign: int) -> Tensor:
        """As one real product: each product costs several passes over its operands and its result."""
        n = x.shape[-1]
        roots = self._roots(sign * np.outer(range(n), range(n)), n)
        rows, matrix = x.real, concat([roots.real, roots.imag], 1)
        if x.im:
            rows, matrix = concat([rows, x.imag], -1), concat([matrix, concat([-roots.imag, roots.real], 1)])
        parts = (rows[..., None, :] @ matrix).reshape((*x.shape[:-1], 2 * n))
        return from_parts(parts[..., :n], parts[..., n:])

    def _by_convolution(self, x: Tensor, sign: int) -> Tensor:
        """Bluestein's: 2jk = j² + k² − (k − j)², for a long prime length."""
        n = x.shape[-1]
        length = _with_few_stages(2 * n - 1)
        chirp = self._roots(sign * np.arange(n) ** 2, 2 * n)
        lag = np.minimum(np.arange(length), length - np.arange(length))
        kernel = taken_or(chirp.conj(), np.where(lag < n, lag, -1), 0)
        spectrum = self(padded(x * chirp, -1, 0, length - n), -1) * self(kernel, -1)
        return self(spectrum, 1)[..., :n] * chirp / length

    def _roots(self, powers: np.ndarray, n: int) -> Tensor:
        """exp(2πi·powers/n)."""
        if n not in self._tables:
            self._tables[n] = self._new_table(n)
        return self._tables[n].take(powers % n)

    def _new_table(self, n: int) -> Tensor:
        """Where a root is a product of several, both its parts err, even one that is exactly 0."""
        stages = n.bit_length() if self.by_butterflies else 0
        eighths = 8 * np.arange(n) - stages * n
        if n <= _LONGEST_TABLE:
            table = self._turn(eighths, 8 * n)
        else:  # a product is far cheaper than a sine and a cosine
            step = math.isqrt(n)
            table = (self._turn(eighths[::step, None], 8 * n) * self._turn(8 * np.arange(step), 8 * n)).flat()
        for _ in range(stages):
            table = table * self._turn(np.asarray(1), 8)
        return table

    def _turn(self, numerator: np.ndarray, n: int) -> Tensor:
        k = (numerator + n // 2) % n - n // 2
        return from_parts(*(Tensor(self.dtype, apply(part, k, n).re) for part in (_COS, _SIN)))


def _with_few_stages(least: int) -> int:
    """A length of `least` or a little more, whose factors are as few dense stages as can be."""
    stages = math.ceil(math.log(least, _LONGEST_DENSE))
    whole = _LONGEST_DENSE ** (stages - 1)
    return -(-least // whole) * whole


def _along(x: Tensor, axis: int, n: int, inverse: bool) -> Tensor:
    """Crops or pads an axis to n points, and transforms it."""
    require(n > 0, f"a transform needs at least one point, not {n}")
    resized = padded(x.floating(), axis, 0, n - x.shape[axis])
    return _Transform(resized.dtype)(resized.moveaxis(axis, -1), 1 if inverse else -1).moveaxis(-1, axis)


def _normalised(x: Tensor, lengths: Sequence[int], norm: str, inverse: bool) -> Tensor:
    require(norm in ("backward", "forward", "ortho"), f"unknown norm {norm!r}")
    if norm == "ortho":
        return x / sympy.sqrt(math.prod(lengths))
    return x / math.prod(lengths) if (norm == "backward") == inverse else x


@operator()
def fftn(x: Tensor, lengths: Sequence[int], axes: Sequence[int], norm: str, inverse: bool) -> Tensor:
    for axis, n in reversed(list(zip(x.axes(list(axes)), lengths, strict=True))):
        x = _along(x, axis, n, inverse)
    return _normalised(x, lengths, norm, inverse)


@operator()
def rfftn(x: Tensor, lengths: Sequence[int], axes: Sequence[int], norm: str, inverse: bool) -> Tensor:
    """The half of a real signal's spectrum that determines the rest."""
    require(not x.is_complex, "this transform takes a real tensor")
    return fftn(x, lengths, axes, norm, inverse).take(np.arange(lengths[-1] // 2 + 1), axes[-1])


@operator()
def irfftn(x: Tensor, lengths: Sequence[int], axes: Sequence[int], norm: str, inverse: bool) -> Tensor:
    """The real signal of half a spectrum. A frequency that is not its own mirror image stands for two."""
    last, n = x.axes(list(axes))[-1], lengths[-1]
    require(n > 0, f"a transform needs at least one point, not {n}")
    half = padded(x.floating(), last, 0, n // 2 + 1 - x.shape[last])
    copies = np.where(2 * np.arange(n // 2 + 1) % n == 0, 1, 2).reshape(-1, *[1] * (x.ndim - last - 1))
    return fftn(half * copies, lengths, axes, norm, inverse).real


@operator()
def fftshift(x: Tensor, axes: Sequence[int], inverse: bool) -> Tensor:
    require(x.ndim or not axes, "a 0-d tensor has no axis to shift")
    for axis in axes:
        n = x.shape[x.axis(axis)]
        x = rolled(x, -(n // 2) if inverse else n // 2, axis)
    return x


@operator()
def fftfreq(n: int, d: float, dtype: str, onesided: bool) -> Tensor:
    require(n > 0 and d != 0, "the number of points and their spacing must not be zero")
    require_room([n])
    k = np.arange(n // 2 + 1) if onesided else np.roll(np.arange(n) - n // 2, -(n // 2))
    return constant(k, dtype) / (constant(d, dtype) * n)


def _positions(frame_length: int, hop_length: int, frames: int) -> np.ndarray:
    require_room((frame_length, frames))
    return np.arange(frame_length)[:, None] + hop_length * np.arange(frames)


@operator()
def frame(x: Tensor, frame_length: int, hop_length: int, axis: int = -1) -> Tensor:
    """[..., frame_length, frames] for axis -1, and [frames, frame_length, ...] for axis 0."""
    require(x.ndim and axis in (0, -1), "frames are cut along axis 0 or -1")
    require(0 < frame_length <= x.shape[axis] and hop_length > 0, "frames must fit the signal, and advance")
    index = _positions(frame_length, hop_length, 1 + (x.shape[axis] - frame_length) // hop_length)
    return x.take(index if axis else index.T, axis)


@operator()
def overlap_add(x: Tensor, hop_length: int, axis: int = -1) -> Tensor:
    require(x.ndim >= 2 and axis in (0, -1) and hop_length > 0, "frames lie along axis 0 or -1, and must advance")
    frame_length, frames = x.shape[-2:] if axis else x.shape[1::-1]
    length = (frames - 1) * hop_length + frame_length
    require(length >= 0, "there are no frames to add")
    require_room([length])
    index = _positions(frame_length, hop_length, frames)
    return scatter_add(x, index if axis else index.T, length, -2 if axis else 0)


def _centred_window(window: Tensor | None, win_length: int, n_fft: int, dtype: str) -> Tensor:
    """As a column of n_fft points."""
    require(0 < win_length <= n_fft, f"win_length must lie in (0, {n_fft}]")
    require(window is None or window.shape == (win_length,), f"the window must be a vector of {win_length} points")
    before = (n_fft - win_length) // 2
    points = window or full([win_length], 1, dtypes.real_dtype(dtype))
    return padded(points, 0, before, n_fft - win_length - before)[:, None]


@operator(window=_WINDOW)
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Tensor | None,
    center: bool,
    pad_mode: str,
    normalized: bool,
    onesided: bool,
) -> Tensor:
    require(x.ndim in (1, 2) and 0 < n_fft <= x.shape[-1], "stft takes one signal or a batch, of n_fft points or more")
    if center:
        require(pad_mode in ("reflect", "constant"), f"unknown pad_mode {pad_mode!r}")
        reflected = np.pad(np.arange(x.shape[-1]), n_fft // 2, "reflect")
        x = x.take(reflected, -1) if pad_mode == "reflect" else padded(x, -1, n_fft // 2, n_fft // 2)
    frames = frame(x, n_fft, hop_length) * _centred_window(window, win_length, n_fft, x.dtype)
    return (rfftn if onesided else fftn)(frames, [n_fft], [-2], "ortho" if normalized else "backward", False)


@operator(window=_WINDOW)
def istft(
    x: Tensor,
    n_fft: int,
    hop_length: int,
    win_length: int,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    """The signal whose transform is nearest to x, by least squares."""
    require(x.is_complex and x.ndim in (2, 3) and x.size, "istft takes one complex spectrogram or a batch")
    require(x.shape[-2] == (n_fft // 2 + 1 if onesided else n_fft), f"{x.shape[-2]} frequencies do not fit n_fft")
    require(0 < hop_length <= win_length, "hop_length must lie in (0, win_length]")
    require(not (return_complex and onesided), "a complex signal has no one-sided spectrum")
    weights = _centred_window(window, win_length, n_fft, x.dtype)
    require(return_complex or not weights.is_complex, "a real signal needs a real window")
    frames = (fftn if return_complex else irfftn)(x, [n_fft], [-2], "ortho" if normalized else "backward", True)
    start = n_fft // 2 if center else 0
    kept = slice(start, (-start or None) if length is None else start + length)
    envelope = overlap_add((weights * weights).broadcast_to((n_fft, x.shape[-1])), hop_length)[kept]
    require(np.all(np.abs(estimate(envelope)) >= 1e-11), "the windows leave a point of the signal uncovered")
    signal = overlap_add(frames * weights, hop_length)[..., kept] / envelope
    lacking = (length or 0) - signal.shape[-1]
    if lacking > 0 and convention("a signal that ends before `length` is padded with zeros", of="torch"):
        return padded(signal, -1, 0, lacking)
    return signal
