"""What is kept of a program's steps as they are judged, and the one verdict that they and the whole add up to."""

import collections
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gradoracle.adapters.caseline import spell
from gradoracle.adapters.files import writing
from gradoracle.adapters.tensor_files import write_safetensors
from gradoracle.adapters.tracing.trace import Block, Call, Step
from gradoracle.campaign.run import with_conditions
from gradoracle.judging.severity import highest
from gradoracle.oracle import dtypes
from gradoracle.oracle.comparison.compare import as_parts
from gradoracle.programs.graph import name_of
from gradoracle.programs.steps import Judged
from gradoracle.records import Finding, Record, Request

Json = dict[str, Any]

CULPRITS = "culprits"
"""The folder, under `--out`, that holds each culprit's line and tensors."""
_NOT_JUDGED = ("invalid", "not_covered", "too_large", "internal_error")
_NOT_RUN = ("unsupported", "error")


def described(step: Step) -> Json:
    case = spell(step.case) if isinstance(step, Call) else name_of(step)
    return {"where": step.place.where, "source": step.place.source, "case": case}


def place_of(step: Json) -> str:
    """Such as `blocks.1.norm (model.py:12)`."""
    where, source = step.get("where"), step.get("source")
    return f"{where} ({source})" if where and source else where or source or "the top level"


@dataclass
class Tally:
    out: Path | None = None
    stem: str = "step"
    """The start of the names of its culprits' files."""
    rows: list[Json] = field(default_factory=list)
    culprits: list[Json] = field(default_factory=list)
    lacking: dict[tuple[str, str], Json] = field(default_factory=dict)
    verdicts: collections.Counter[str] = field(default_factory=collections.Counter)
    reasons: dict[str, str] = field(default_factory=dict)
    """For each verdict, that of the first step that had it."""

    def add(self, judged: Judged) -> Json:
        """Returns the step's own record."""
        step, record = judged.step, judged.record
        place = {"where": step.place.where, "source": step.place.source}
        marks = {"decomposed": True} if isinstance(step, Block) and step.decomposed else {}
        findings = [pair for check in record.checks for pair in check.subjects.items()]
        used = {name: max(_used(f) for own, f in findings if own == name) for name in dict(findings)}
        marks |= {"sampled": True} if any(check.sampled for check in record.checks) else {}
        marks |= {"unsupported": True} if findings and all(f.status in _NOT_RUN for _, f in findings) else {}
        verdict = "not_covered" if record.verdict in _NOT_JUDGED else record.verdict
        own = record.to_json() | place | marks
        if verdict == "not_covered" and step.creates:
            return own
        self.verdicts[verdict] += 1
        self.reasons.setdefault(verdict, f"{step.case.api} in {place_of(place)}: {record.reason}")
        if verdict == "not_covered":
            entry = {"api": step.case.api, **place, "reason": record.reason, "count": 0}
            self.lacking.setdefault((step.case.api, re.sub(r"\d+", "", record.reason)), entry)["count"] += 1
        if record.blame:
            own = own if isinstance(step, Block) else with_conditions(own)
            self.culprits.append({"step": len(self.rows), **own, **self._kept(judged)})
        self.rows.append({**place, "api": step.case.api, "verdict": record.verdict, "used": used, **marks})
        return own

    def fields(self) -> Json:
        total, lacking = self.verdicts.total(), self.verdicts["not_covered"]
        counts = {"judged": total - lacking, "not_covered": lacking, "undecided": self.verdicts["undecided"]}
        counts |= {key: sum(key in row for row in self.rows) for key in ("decomposed", "sampled", "unsupported")}
        counts["judged"] -= counts["unsupported"]
        return {
            "steps": counts | {"total": total},
            "culprits": self.culprits,
            "not_covered": list(self.lacking.values()),
            "trace": self.rows,
        }

    def _kept(self, judged: Judged) -> Json:
        if self.out is None:
            return {}
        path, line = self.out / CULPRITS / f"{self.stem}-{len(self.rows)}.safetensors", judged.record.request.case
        write_safetensors(path, {name: _portable(array) for name, array in judged.data.items()}, {"case": line})
        with writing(path.with_suffix(".txt")) as file:
            file.write(line + "\n")
        return {"inputs": str(path)}


def _used(finding: Finding) -> float:
    """Another choice at a tie is far from the reference, and is no error."""
    used = finding.budget_used or 0.0
    return 0.0 if finding.status == "convention" and used > 1 else used


def _portable(array: np.ndarray) -> np.ndarray:
    """As in a golden file."""
    if array.dtype.kind == "c":
        return as_parts(array, True)
    return array.astype(np.float32) if array.dtype.name in dtypes.FLOATS and array.dtype.kind != "f" else array


def record_for(request: Request, whole: Record | None, tally: Tally | None, suspect: Json | None = None) -> Record:
    """Either half may have been left out."""
    culprits = tally.culprits if tally else []
    base = whole or Record(request, "skipped", "")
    blame = list(dict.fromkeys([*(name for culprit in culprits for name in culprit["blame"]), *base.blame]))
    verdict, reason = ("fault", _fault(base, tally, suspect)) if blame else _without_fault(whole, tally)
    extra = (tally or Tally()).fields() | {"whole": {"verdict": base.verdict, "reason": base.reason}}
    severity = highest([base.severity, *(culprit.get("severity") for culprit in culprits)])
    extra |= base.extra | ({"suspect": suspect} if suspect else {})
    fields: Json = {"verdict": verdict, "reason": reason, "blame": blame, "severity": severity, "extra": extra}
    return replace(base, request=request, operator="program", **fields)


def _fault(whole: Record, tally: Tally | None, suspect: Json | None) -> str:
    if tally and tally.culprits:
        first, more = tally.culprits[0], len(tally.culprits) - 1
        others = f" So {'does 1 more step' if more == 1 else f'do {more} more steps'}." if more else ""
        covered = {name for culprit in tally.culprits for name in culprit["blame"]}
        rest = "" if covered.issuperset(whole.blame) else f" As a whole, {whole.reason}"
        return f"{place_of(first)} fails: {first['reason']}{others}{rest}"
    if suspect:
        return f"{whole.reason} No step is wrong by itself. Look at {place_of(suspect)}: {suspect['what']}."
    return whole.reason


def _without_fault(whole: Record | None, tally: Tally | None) -> tuple[str, str]:
    if tally is None:
        assert whole is not None
        return whole.verdict, whole.reason
    counts, total = tally.verdicts, tally.verdicts.total()
    steps = "its one step" if total == 1 else f"each of its {total} steps"
    is_whole_decided = whole is not None and whole.verdict in ("pass", "convention")
    if counts["not_covered"]:
        return (
            "not_covered",
            f"{counts['not_covered']} of {total} steps were not judged. {tally.reasons['not_covered']}",
        )
    if counts["undecided"] and not is_whole_decided:
        return "undecided", f"{counts['undecided']} of {total} steps are undecided. {tally.reasons['undecided']}"
    if whole and not is_whole_decided:
        is_judged = total and not counts["partial"] and whole.verdict != "internal_error"
        lead = "The whole is not judged in full" + (f", but {steps} is right" if is_judged else "")
        lead += f", and nor are {counts['partial']} of its {total} steps" if counts["partial"] else ""
        return "partial" if total and whole.verdict != "internal_error" else whole.verdict, f"{lead}. {whole.reason}"
    if whole and whole.verdict == "convention":
        return whole.verdict, whole.reason
    for verdict in ("convention", "partial"):
        if counts[verdict]:
            return verdict, tally.reasons[verdict]
    if whole is None:
        return ("pass", f"{steps.capitalize()} is right.") if total else ("partial", "The program takes no step.")
    decided = f"{total - counts['undecided']} of its {total} steps; the others are undecided"
    return "pass", f"{whole.reason.removesuffix('.')}, as a whole and in {decided if counts['undecided'] else steps}."
