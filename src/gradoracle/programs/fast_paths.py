"""Whether a program computes other numbers when it is not traced.

Without gradients Torch's transformer takes a fast path, which leaves zeros at padded places. Tracing turns it off.
"""

import numpy as np

from gradoracle.oracle import dtypes
from gradoracle.oracle.quantity import Quantity
from gradoracle.programs.excuses import excused
from gradoracle.programs.running import Run, is_compiled
from gradoracle.records import Record

_OTHER_PATH = "the program itself gives other results when it is not traced, as a framework's fast path may"


def unless_untraced_differs(whole: Record, run: Run, recorded: str | None) -> Record:
    """No other run is blamed for leaving a trace that the eager program leaves too."""
    lacks_gradients = not run.job.order or any(getattr(step, "frozen", False) for step in run.trace.steps)
    if not (set(whole.blame) - {recorded} and lacks_gradients) or is_compiled(run.subject) or not _differs(run):
        return whole
    return excused(whole, lambda check, name, finding: None if name == recorded else _OTHER_PATH)


@np.errstate(all="ignore")
def _differs(run: Run) -> bool:
    results = run.repeat(run.subject, order=0).results
    for position, value in enumerate(run.trace.outputs):
        again, traced = results.get(Quantity("out", position)), value.data.values()
        if again is not None and again.shape == traced.shape and value.dtype in dtypes.FLOATS:
            ours, theirs = (np.nan_to_num(x.astype(np.float32)) for x in (traced, again))
            if np.linalg.norm(ours - theirs) > dtypes.unit_roundoff(value.dtype) ** 0.5 * np.linalg.norm(ours):
                return True
    return False
