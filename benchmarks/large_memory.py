"""The peak of cases that --max-memory only just admits whole. `python -m benchmarks.large_memory [WORD...]`

Each has a sound subject, and then a faulty one beside it. The peak is what Python and NumPy hold.
"""

import sys

import numpy as np

from benchmarks.measuring import time_and_memory
from gradoracle.adapters.subjects.in_process import FunctionSubject
from gradoracle.adapters.subjects.job import Outcome
from gradoracle.cases.build import prepare
from gradoracle.judging.run import arbitrate_case
from gradoracle.oracle import dtypes
from gradoracle.oracle.footprint import peak_bytes
from gradoracle.oracle.graph import walk
from gradoracle.oracle.resources.limits import BYTES_PER_ELEMENT
from gradoracle.problem import Problem
from gradoracle.records import Request, Resources

_F = "paddle.nn.functional"
_HEADS = 'Tensor([2,256,4,32],"float16")'
CASES = [
    (2, f'{_F}.mish(Tensor([400,600],"float16"))'),
    (1, 'paddle.atan2(Tensor([300,1000],"float64"), Tensor([1000],"float64"))'),
    (1, 'paddle.divide(Tensor([300,500],"complex64"), Tensor([300,500],"complex64"))'),
    (2, f'{_F}.log_softmax(Tensor([60,4000],"bfloat16"))'),
    (1, f'{_F}.group_norm(Tensor([4,32,64,64],"float32"), 8)'),
    (1, f'{_F}.kl_div(Tensor([100,4000],"float32"), Tensor([100,4000],"float32"))'),
    (1, f'{_F}.conv1d_transpose(Tensor([4,16,3000],"float32"), Tensor([16,16,4],"float32"), stride=2)'),
    (1, f'{_F}.avg_pool2d(Tensor([4,16,96,96],"float32"), 3, 2)'),
    (1, f'{_F}.interpolate(Tensor([1,8,96,96],"float32"), [250,250], mode="bicubic")'),
    (1, f"{_F}.scaled_dot_product_attention({_HEADS}, {_HEADS}, {_HEADS})"),
    (2, 'paddle.bmm(Tensor([4,256,200],"float32"), Tensor([4,200,256],"float32"))'),
    (1, 'paddle.logsumexp(Tensor([700,1000],"float32"), 0)'),
    (1, 'paddle.cumsum(Tensor([500,800],"bfloat16"), 0)'),
    (1, 'paddle.topk(Tensor([16,50000],"float32"), 50)'),
    (1, 'paddle.fft.irfft(Tensor([100,2049],"complex64"))'),
    (1, 'paddle.linalg.qr(Tensor([500,400],"float32"))'),
    (2, 'paddle.linalg.inv(Tensor([400,400],"float64"))'),
]


def _kernel(name: str, problem: Problem, factor: float) -> FunctionSubject:
    results = {}
    for quantity, value in problem.estimates().items():
        tensor = problem.quantities[quantity]
        value = np.ascontiguousarray(value).view(complex)[..., 0] if tensor.is_complex else value
        results[quantity] = dtypes.rounded(value * factor if quantity.order else value, tensor.dtype)
    return FunctionSubject(name, lambda job: Outcome({q: np.array(x) for q, x in results.items()}))


def main(words: list[str]) -> None:
    print("| Case | Order | Limit, MiB | Peak, sound | Peak, faulty | Blamed |\n|---|---|--:|--:|--:|---|")
    for order, line in CASES:
        if words and not any(word in line for word in words):
            continue
        problem = prepare(request := Request(line, order))
        nodes = list(problem.nodes.values())
        largest = max(node.size for node in walk(nodes))
        limit = max(peak_bytes(nodes, 0, problem.precision == "float64"), largest * BYTES_PER_ELEMENT) + 2**20
        subjects = [_kernel("sound", problem, 1.0), _kernel("faulty", problem, 1.25)]
        blame: list[str] = []

        def judge(count: int) -> None:
            blame[:] = arbitrate_case(request, subjects[:count], Resources(max_memory=limit)).blame  # noqa: B023

        judge(1)  # imports and compiled code are no part of a case
        shares = [f"{time_and_memory(lambda count=count: judge(count))[1] / limit:.2f}" for count in (1, 2)]
        print(f"| {' | '.join([line.split('(')[0], str(order), str(limit >> 20), *shares, *blame])} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
