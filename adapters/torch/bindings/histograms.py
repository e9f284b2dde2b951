"""Counting elements into bins."""

from typing import Any

import torch
from torch import Tensor

from gradoracle.adapters.torch.binding import Unsupported, native, native_unless, natives

natives(bincount=torch.bincount)


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.double()


@native_unless(
    lambda arguments: arguments["min"] == arguments["max"] and bool(arguments["weight"] or arguments["density"])
)
def histogram(x: Tensor, bins: int, min: float, max: float, weight: Tensor | None, density: bool) -> Tensor:
    x = _floating(x)
    if weight is None and not density:
        counts = torch.histc(x if x.element_size() > 2 else x.float(), bins, min, max)
        if x.numel() >= (most := 2 / torch.finfo(counts.dtype).eps) and counts.max() >= most:
            raise Unsupported("Torch counts in the input's dtype, which cannot hold these counts")
        return counts.long()
    if min == max:
        min, max = (x.min().item(), x.max().item()) if x.numel() else (0, 0)
    span = (min - 1, max + 1) if min == max else (min, max)  # Torch would widen by a half
    weights = None if weight is None else weight.to(x.dtype)
    counts = torch.histogram(x, bins, range=span, weight=weights, density=density).hist
    return counts.float()


@native
def histogram_bin_edges(x: Tensor, bins: int, min: float, max: float) -> Tensor:
    if min == max == 0 and not x.numel():
        raise Unsupported("empty data have no range, and Torch makes up another one than Paddle")
    return torch.histogram(_floating(x), bins, range=None if min == max == 0 else (min, max)).bin_edges.float()


@native
def histogramdd(x: Tensor, bins: list[Any], ranges: Any, density: bool, weights: Tensor | None) -> Any:
    span = {} if isinstance(bins[0], Tensor) else {"range": ranges}
    return tuple(torch.histogramdd(x, bins, weight=weights, density=density, **span))
