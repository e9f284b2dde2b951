"""`gradoracle.watch`: judges the steps of any eager code, in the caller's own process."""

import contextlib
import fnmatch
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from gradoracle.adapters.subjects.in_process import InProcessSubject
from gradoracle.adapters.tracing.recorder import Recorder
from gradoracle.adapters.tracing.spool import Spool
from gradoracle.adapters.tracing.trace import Call, Place, Step
from gradoracle.adapters.tracing.tracer import tracer_for
from gradoracle.programs import summary
from gradoracle.programs.running import apis_of
from gradoracle.programs.steps import StepJudge, differentiated_twice
from gradoracle.programs.tally import Json, Tally, record_for
from gradoracle.programs.task import FRAMEWORKS
from gradoracle.records import Request, Resources, allowances, sample_size

MOST_WAITING = 512
"""Steps that need no backward pass are judged when so many have gathered."""


def watch(
    modules: Any = None,
    *,
    order: int = 1,
    strict: bool = False,
    allow: str | Iterable[str] | None = None,
    sample: str | int = "auto",
    out: str | Path | None = None,
    device: str = "auto",
) -> "Watch":
    """Within `with`, each call of Torch or Paddle is judged on its real tensors. No result of the code changes.

    `modules` limits that to some modules and all that they call: a path such as "blocks.1", a pattern such as
    "*.attn", a module, a class of modules, or a list of these. `out` is a folder for the culprits' tensors.
    """
    if order not in (0, 1, 2):
        raise ValueError(f"the order is 0, 1 or 2, not {order!r}")
    request = Request("watch", order, strict=strict, allow=allowances(allow), sample=sample_size(sample))
    chosen = None if modules is None else list(modules) if isinstance(modules, list | tuple | set) else [modules]
    return Watch(request, Resources(device), chosen, None if out is None else Path(out))


class Watch:
    """Steps are judged after each backward pass, and the rest when the `with` ends."""

    def __init__(self, request: Request, resources: Resources, modules: list[Any] | None, out: Path | None) -> None:
        self.records: list[Json] = []
        """Each step's record, as `--json` prints a case's, with its `where` and `source`."""
        self._request, self._resources, self._modules, self._tally = request, resources, modules, Tally(out)
        self._stack = contextlib.ExitStack()
        self._watchers: list[_Watcher] = []

    @property
    def culprits(self) -> list[Json]:
        return self._tally.culprits

    def to_json(self) -> Json:
        """One record for all the steps so far, as `check --only steps` gives."""
        record = record_for(self._request, None, self._tally).to_json()
        if self._modules is not None and not self.records:
            names = [x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__) for x in self._modules]
            record["reason"] = f"No step ran in {', '.join(names)}. A path starts at the outermost running module."
        return record

    def __str__(self) -> str:
        return summary.render(self.to_json())

    def __enter__(self) -> Self:
        frameworks = [name for name in FRAMEWORKS if name in sys.modules]
        if not frameworks:
            raise RuntimeError("import torch or paddle before gradoracle.watch()")
        with contextlib.ExitStack() as stack:
            spool = Spool(stack.enter_context(tempfile.TemporaryDirectory(prefix="gradoracle-")), is_private=True)
            self._watchers = [_Watcher(self, framework, spool) for framework in frameworks]
            for watcher in self._watchers:
                stack.enter_context(watcher.recorder.tracer.intercepting(watcher.recorder))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """The steps before an exception are judged too, since one of them may be its cause."""
        with self._stack:
            for watcher in self._watchers if kind is None or issubclass(kind, Exception) else ():
                watcher.judge(is_last=True)
        self._watchers = []

    def _wants(self, place: Place, modules: list[Any]) -> bool:
        def selects(chosen: Any) -> bool:
            if isinstance(chosen, str):
                return any(fnmatch.fnmatchcase(place.where, pattern) for pattern in (chosen, f"{chosen}.*"))
            return any(isinstance(own, chosen) if isinstance(chosen, type) else own is chosen for own in modules)

        return self._modules is None or any(map(selects, self._modules))


class _Watcher:
    """Of one framework."""

    def __init__(self, owner: Watch, framework: str, spool: Spool) -> None:
        self.owner, self.framework = owner, framework
        self.recorder = Recorder(tracer_for(InProcessSubject(framework, framework).runner, apis_of(framework)), spool)
        self.recorder.wants, self.recorder.after_backward = owner._wants, self.judge
        self.recorder.before_step = self._judge_if_many
        self._spared: set[Step] = set()
        self._next_count = MOST_WAITING

    def judge(self, is_last: bool = False, is_after_backward: bool = True) -> None:
        """A step that no cotangent has reached waits for one more backward pass, which may be its own."""
        recorder, owner, tracer = self.recorder, self.owner, self.recorder.tracer
        twice, calls = differentiated_twice(recorder.steps), [x for x in recorder.steps if isinstance(x, Call)]
        waiting = [] if is_last else [x for x in calls if _awaits_cotangent(x)]
        waiting = [step for step in waiting if not (is_after_backward and step in self._spared)]
        self._spared = set(waiting) if is_after_backward else self._spared
        recorder.steps[:], left = waiting, set(waiting)
        judge = StepJudge(owner._request, owner._resources, self.framework, self.framework)
        with recorder.busy(), tracer.with_autocast(None), tracer.drawing_from(tracer.random_state()):
            for step in (step for step in calls if step not in left):
                recorder.settle([step])
                subject = InProcessSubject(self.framework, self.framework)
                subject.runner = tracer.runner_on(step.device)
                owner.records.append(owner._tally.add(judge.judge(step, [subject], step in twice)))
        recorder.places.forget()
        self._next_count = len(waiting) + MOST_WAITING

    def _judge_if_many(self) -> None:
        if len(self.recorder.steps) >= self._next_count:
            self.judge(is_after_backward=False)


def _awaits_cotangent(step: Call) -> bool:
    outputs = [value for value in step.outputs if value and value.tracked]
    return bool(outputs) and not step.frozen and not any(value.cotangent for value in outputs)
