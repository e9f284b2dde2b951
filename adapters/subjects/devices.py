"""The environment of a subject's process, and the sharing of a machine's cards among workers."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Sequence

from gradoracle.adapters.subjects.spec import SubjectSpec

# TF32 keeps 10 bits of a float32, and Kunlunxin's XPU defaults to it or, on older runtimes, to int16.
_FULL_PRECISION = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "0",
    "FLAGS_cublas_allow_tf32": "0",
    "FLAGS_cudnn_allow_tf32": "0",
    "XPU_PADDLE_FC_FLOAT": "1",
    "XPU_PADDLE_FC_LOCAL_INT16": "1",  # despite its name, what older Paddles call FC_FLOAT
    "XPU_PADDLE_CONV_FLOAT": "1",
}
# Paddle asks only whether these are set, and some of them win over those above.
_LOW_PRECISION = tuple(
    f"XPU_PADDLE_{kernel}_{kind}" for kernel in ("FC", "CONV") for kind in ("TF32", "INT", "FLOAT16", "BFLOAT16")
)
_CARD_LISTS = ("CUDA_VISIBLE_DEVICES", "XPU_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES")


def environment(spec: SubjectSpec, verbose: bool) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_LOW_PRECISION)}
    threads = variables.setdefault("OMP_NUM_THREADS", "1")  # results must not depend on the number of cores
    for name in ("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"):
        variables.setdefault(name, threads.partition(",")[0])
    variables.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")  # page faults cost more than a pointwise kernel
    if spec.device == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if spec.python:
        variables.pop("PYTHONHOME", None)
    if not verbose:
        variables |= {"GLOG_minloglevel": "2", "PYTHONWARNINGS": "ignore"}
    return variables | _FULL_PRECISION


def names_card(spec: SubjectSpec) -> bool:
    return ":" in spec.device or (spec.framework == "paddle" and f"FLAGS_selected_{spec.device}s" in os.environ)


def cards_to_share(subjects: Sequence[SubjectSpec]) -> dict[str, list[str]]:
    """The cards to hand out in turn, by the variable that shows a process only one. None if a subject names its own.

    Where no list is known, each subject's process takes its turn among the cards that its framework counts.
    """
    if any(map(names_card, subjects)):
        return {}
    lists = {name: os.environ[name].replace(",", " ").split() for name in _CARD_LISTS if name in os.environ}
    if "CUDA_VISIBLE_DEVICES" not in lists and shutil.which("nvidia-smi"):  # the reference uses these cards too
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
            listed = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
            lists["CUDA_VISIBLE_DEVICES"] = listed.stdout.split()
    return {name: cards for name, cards in lists.items() if len(cards) > 1}
