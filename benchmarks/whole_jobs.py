"""Times whole jobs: in plain PyTorch, the same under enable(), and rewritten on this package.

python benchmarks/whole_jobs.py [--device cpu] [--save] [parts of the jobs' names]

Some jobs need torch-geometric, and are left out without it.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import measure
import torch
from jobs import graphs, metrics, models, points, tables
from jobs.common import JOBS, Form, Inputs, Job, Outputs
from measure import Row

import flaggems_cpp

FIELDS = graphs, points, metrics, models, tables
SCALES = {"cuda": 1, "cpu": 0.02}


def checked_time(job: Job, form: Form, expected: Outputs, device: str) -> float:
    for got, wanted in zip(job.canonical(*form()), expected, strict=True):
        error = job.tolerance * wanted.abs().max().item() if wanted.is_floating_point() else 0
        torch.testing.assert_close(got, wanted, rtol=0, atol=error)
    return measure.microseconds(form, device, 0.05)


def job_rows(device: str, names: list[str]) -> Iterator[Row]:
    for field in FIELDS:
        for name, make in JOBS.items():
            if make.__module__ != field.__name__ or not any(part in name for part in names):
                continue
            torch.manual_seed(0)
            try:
                job = make(Inputs(device, SCALES[device]))
            except ImportError as error:
                print(f"{name} is left out: {error}")
                continue
            expected = job.canonical(*job.stock[0]())
            stock = min(checked_time(job, form, expected, device) for form in job.stock)
            with flaggems_cpp.enabled():
                enabled = min(checked_time(job, form, expected, device) for form in job.stock)
            ours = checked_time(job, job.rewrite, expected, device)
            yield {
                "case": name,
                "stock": stock,
                "enabled": stock / enabled,
                "ours": ours,
                "ratio": stock / ours,
                "in_mean": job.in_mean,
            }


def main() -> None:
    parser = measure.parser(__doc__)
    parser.add_argument("names", nargs="*", help="parts of the jobs' names")
    arguments = parser.parse_args()
    if arguments.save and arguments.names:
        parser.error("--save keeps whole runs only")
    torch.set_num_threads(arguments.threads)
    warnings.simplefilter("ignore", UserWarning)  # The published libraries have many.
    device = arguments.device
    rows = measure.show(
        measure.median_run(lambda: job_rows(device, arguments.names or [""]), device)
    )
    print("geometric mean of the rewrites:", measure.mean_ratio([r for r in rows if r["in_mean"]]))
    if arguments.save:
        measure.save(device, "jobs", rows)


if __name__ == "__main__":
    main()
