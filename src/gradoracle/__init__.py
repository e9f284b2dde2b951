"""An independent oracle for operator gradients."""

import importlib
from typing import Any

__version__ = "0.2.2"

# Imported on first use, so that the command starts quickly and subjects' processes need none of our dependencies.
_HOMES = {
    "reference": "api",
    "arbitrate": "api",
    "judge_tensors": "judging.in_place",
    "watch": "programs.watching",
    "Reference": "references.values",
    "Record": "records",
    "golden_function": "golden.function",
    "define": "custom",
    "define_tensor": "custom",
    "attach": "custom",
    "CaseError": "oracle.errors",
    "IllegalCall": "oracle.errors",
    "NotCovered": "oracle.errors",
    "TooLarge": "oracle.errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("testing", "tensors"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
