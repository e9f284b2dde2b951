"""A campaign of verdicts: entries in, records out in the same order, resumed from a folder where there is one."""

import contextlib
import hashlib
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import gradoracle
from gradoracle.campaign.pool import Item, LocalPool, Lost, Pool
from gradoracle.campaign.sources import Entry
from gradoracle.campaign.store import OPTIONS, Json, Store
from gradoracle.campaign.worker import Setup, Task, Worker
from gradoracle.records import UNJUDGED, Record, jsonable


def open_pool(setup: Setup, workers: int | None = None, scheduler: str | None = None) -> Pool:
    if scheduler is None:
        return LocalPool(setup, workers)
    from gradoracle.campaign.cluster import ClusterPool

    return ClusterPool(setup, scheduler)


def open_store(folder: Path, setup: Setup, versions: dict[str, str]) -> Store:
    """The folder's store, keyed by everything in the setup on which a verdict depends."""
    described: Json = {"gradoracle": gradoracle.__version__, "subjects": versions, "device": setup.device}
    described["subject_forms"] = [
        [spec.name, spec.device, spec.prim, spec.python, *sorted(spec.modes - {"prim"})] for spec in setup.subjects
    ]
    described["plugins"] = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in setup.plugins]
    return Store(folder, described, limits=f"{setup.timeout} s, {setup.max_memory} bytes")


def arbitrate_entry(entry: Entry, worker: Worker) -> Json:
    from gradoracle.judging.run import completed

    return completed(_entry_in_stages(entry, worker))


def _entry_in_stages(entry: Entry, worker: Worker) -> Generator[None, None, Json]:
    from gradoracle.judging.run import arbitrate_in_stages

    record = yield from arbitrate_in_stages(entry.request, worker.subjects, worker.resources)
    return with_conditions(record.to_json())


def with_conditions(record: Json) -> Json:
    """Found in the worker, which has the catalogue loaded, so that the coordinator need not load it."""
    from gradoracle.campaign.conditions import conditions_of

    return record | {"conditions": conditions_of(record["case"])} if record["blame"] else record


def stored_map(
    pool: Pool,
    task: Task,
    items: Iterable[Item],
    store: Store | None,
    key: Callable[[Item], Json],
    lost: Callable[[Item, Lost], Json],
    refused: Callable[[Item], Lost | None] = lambda _: None,
) -> Iterator[tuple[Item, Json]]:
    """Each item with its record, in input order: from the store where it has one, and else from the task.

    `key` gives all that the record depends on. Its "fingerprint" stands for the content of files: when that
    changes, the new record replaces the old. `lost` makes the record of an item that was lost or `refused`.
    """

    def request(item: Item) -> Json:
        fields = key(item)
        others = sorted((name, value) for name, value in fields.items() if name not in (*OPTIONS, "fingerprint"))
        return fields | {"case": [fields["case"], others]} if others else fields

    def keep(item: Item, result: Any) -> Json:
        record = lost(item, result) if isinstance(result, Lost) else result
        if store:
            fields = request(item)
            record = record | ({"fingerprint": fields["fingerprint"]} if "fingerprint" in fields else {})
            store.put(record, fields)
        return record

    def known(item: Item) -> Json | None:
        found = store.get(fields := request(item)) if store else None
        if found and found.get("fingerprint") == fields.get("fingerprint"):
            return found
        return keep(item, refusal) if (refusal := refused(item)) else None

    yield from pool.map(task, items, known, keep)
    if store:
        store.write_lists()


def arbitrate_all(
    entries: Iterable[Entry], pool: Pool, setup: Setup, out: Path | None = None, task: Task | None = None
) -> Generator[Json, None, None]:
    """`task` runs in place of plain judging, as the one that also shrinks a fault does."""

    def key(entry: Entry) -> Json:
        # A line that is no request must not be taken for the sound request that it resembles.
        others = {"task": task and task.__name__, "problem": entry.problem}
        return jsonable(vars(entry.request)) | entry.extra | {name: value for name, value in others.items() if value}

    def lost(entry: Entry, why: Lost) -> Json:
        return Record(entry.request, why.verdict, why.reason).to_json()

    with open_store(out, setup, pool.versions()) if out else contextlib.nullcontext() as store:
        for entry, record in stored_map(pool, task or _entry_in_stages, entries, store, key, lost, refusal_of):
            yield located(record, entry)


def refusal_of(entry: Entry) -> Lost | None:
    return Lost(*entry.problem) if entry.problem else None


def located(record: Json, entry: Entry) -> Json:
    """A bad line's record says where the line is."""
    if entry.origin and (entry.problem or "invalid" in (record.get("verdict"), record.get("status"))):
        return record | {"reason": f"{entry.origin}: {record['reason']}", "source": entry.origin}
    return record


def is_unjudged(record: Json) -> bool:
    if "same_program" in record:
        return record["verdict"] in UNJUDGED or record["same_program"] is None
    if record.get("steps", {}).get("judged"):
        return record["verdict"] in UNJUDGED
    statuses = (entry["status"] for check in record["checks"] for entry in check["subjects"].values())
    return record["verdict"] in UNJUDGED or all(status in ("unsupported", "error") for status in statuses)
