"""Rebuilds the results table: our recipes and a PyTorch peer, on equal data, time and cores.

    python -m benchmarks.accuracy --deepcrack=DIR --crackforest=DIR --magnetic_tile=DIR --workdir=W

The rows are in accuracy_rows.py. Only those of the data that you name are trained, and a finished
one is kept, so with no data it prints the table and lists what is missing. The peer needs
segmentation-models-pytorch. Pinning to cores needs Linux.
"""

import multiprocessing
import multiprocessing.connection
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from benchmarks.accuracy_job import work
from benchmarks.accuracy_rows import DATA, ROWS, Job, Row
from benchmarks.accuracy_table import markdown, results_of
from defectseg.files import write_json
from experiments.command import add_json_flag, new_parser, run
from input_pipeline.errors import UserError


def select(rows: Iterable[Row], patterns: Sequence[str], workdir: Path) -> list[Job]:
    """The unfinished jobs whose names hold a pattern, each after those that it needs.

    First seeds come first, so that a table that is cut short still has every row.
    """
    jobs = sorted((Job(r, s, workdir) for r in rows for s in r.seeds), key=lambda job: job.seed)
    matches = {p: [j.name for j in jobs if fnmatchcase(j.name, f"*{p}*")] for p in patterns or "*"}
    for pattern in (pattern for pattern, names in matches.items() if not names):
        raise UserError(f"--only={pattern} matches no row. Their names are like {jobs[0].name}.")
    chosen: dict[str, Job] = {}

    def add(job: Job) -> None:
        if not job.done:
            for other in job.needs().values():
                add(other)
            chosen.setdefault(job.name, job)

    for job in jobs:
        if any(job.name in names for names in matches.values()):
            add(job)
    return list(chosen.values())


def core_shares(cores: Sequence[int] | None, jobs: int) -> list[list[int]]:
    allowed = sorted(os.sched_getaffinity(0))
    chosen = sorted(set(cores or allowed))
    if not set(chosen) <= set(allowed):
        raise UserError(f"--cores must be among those that this process may use: {allowed}.")
    if not 1 <= jobs <= len(chosen):
        raise UserError(f"--jobs is {jobs}. Give 1 to {len(chosen)}, the number of cores.")
    size = len(chosen) // jobs
    return [chosen[i * size : (i + 1) * size] for i in range(jobs)]


def run_jobs(jobs: Sequence[Job], folders: Mapping[str, Path], shares: list[list[int]]) -> int:
    """Runs each job in a new process on one share of the cores. Returns how many failed."""
    waiting, free, failed = list(jobs), list(shares), 0
    running: dict[Any, tuple[Any, Job, list[int]]] = {}
    try:
        while waiting or running:
            busy = {job.name for job in (*waiting, *(job for _, job, _ in running.values()))}
            ready = [j for j in waiting if not any(o.name in busy for o in j.needs().values())]
            for job in ready[: len(free)]:
                waiting.remove(job)
                cores = free.pop(0)
                _say(f"{job.name}: starting on cores {cores}")
                process = multiprocessing.get_context("spawn").Process(
                    target=work, args=(job, folders[job.row.data], cores)
                )
                process.start()
                running[process.sentinel] = process, job, cores
            for sentinel in multiprocessing.connection.wait(running):
                process, job, cores = running.pop(sentinel)
                process.join()
                free.append(cores)
                failed += bool(process.exitcode)
                _say(f"{job.name}: {_outcome(job, process.exitcode)}")
    finally:
        for process, _, _ in running.values():
            process.kill()
            process.join()
    return failed


def _outcome(job: Job, exit_code: int) -> str:
    if not exit_code:
        return "done" if job.done else "left to the other process that is running it"
    log = job.file(".log")
    last = log.read_text().splitlines()[-1:] if log.exists() else []
    return " ".join([f"FAILED with exit code {exit_code}. See {log}.", *last])


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _core_list(text: str) -> list[int]:
    ranges = ([int(end) for end in part.split("-")] for part in text.split(","))
    return [core for ends in ranges for core in range(ends[0], ends[-1] + 1)]


def main(argv: list[str], rows: Sequence[Row] = ROWS) -> int:
    parser = new_parser("", __doc__)
    parser.prog = "python -m benchmarks.accuracy"
    for name in DATA:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR")
    parser.add_argument("--workdir", type=Path, required=True, help="keeps the runs and results")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="PATTERN",
        help="train only where DATA/CONTENDER/10min/seed-0 holds one of these; * is any text",
    )
    parser.add_argument("--jobs", type=int, default=1, help="at once, on equal shares of the cores")
    parser.add_argument("--cores", type=_core_list, metavar="LIST", help="such as 0,1 or 0-3")
    add_json_flag(parser)
    args = parser.parse_args(argv)

    folders = {name: path.resolve() for name in DATA if (path := getattr(args, name))}
    for name in (name for name, path in folders.items() if not path.is_dir()):
        raise UserError(f"--{name}={folders[name]} is not a folder.")
    workdir, shares = args.workdir.resolve(), core_shares(args.cores, args.jobs)
    jobs = [job for job in select(rows, args.only, workdir) if job.row.data in folders]
    if jobs:
        _say(
            f"To train: {len(jobs)} runs, {sum(job.row.minutes for job in jobs):g} minutes in all."
        )
    failed = run_jobs(jobs, folders, shares)
    for job in select(rows, args.only, workdir):
        _say(f"Missing: {job.name}")
    results = results_of(rows, workdir)
    print(markdown(results))
    if args.json:
        write_json(args.json, {"rows": results})
    return int(failed > 0)


if __name__ == "__main__":
    run(main)
