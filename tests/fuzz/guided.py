"""Runs targets under libFuzzer, each in a process of its own, since libFuzzer ends the one that it is in."""

import os
import re
import subprocess
import sys
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fuzz.target import targets

LIMITS = ("-max_len=4096", "-timeout=15", "-rss_limit_mb=1024")


class Report(NamedTuple):
    """`edges` are the branches of ocomb that were taken. `fault` is empty if there was none."""

    runs: int
    edges: int
    fault: str


def fuzz(name, *options):
    with TemporaryDirectory() as scratch:
        Path(scratch, "corpus").mkdir()
        for number, seed in enumerate(targets(name)[name].seeds):
            Path(scratch, "corpus", str(number)).write_bytes(seed)
        done = subprocess.run(
            [sys.executable, "-c", f"from fuzz.guided import serve; serve({name!r})", *LIMITS, *options],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        culprits = [f"input: {path.read_bytes()!r}" for path in Path(scratch).glob("*-*")]
    progress = list(re.finditer(r"^#(\d+)\t\w+ +cov: (\d+).*\n", done.stdout, re.MULTILINE))
    runs, edges, end = (*map(int, progress[-1].groups()), progress[-1].end()) if progress else (0, 0, 0)
    said = re.sub(r"(?m)^INFO:.*\n|(?<=^.{300}).+", "", done.stdout[end:]).partition("\nMS: ")[0]
    return Report(runs, edges, "\n".join([said[-4000:], *culprits]) if done.returncode else "")


def serve(name):
    import atheris

    def check(data):
        for trial in target.trials(data):
            target.check(trial)

    def mutate(data, longest, seed):
        return target.mutant(data, Random(seed))[:longest] if seed % 2 else atheris.Mutate(data, longest)

    with atheris.instrument_imports(include=["ocomb"]):
        target = targets(name)[name]
        atheris.Setup([*sys.argv, "corpus"], check, custom_mutator=mutate)
        atheris.Fuzz()


def main(seconds, *wanted):
    if unknown := [name for name in wanted if not targets(name)]:
        sys.exit(f"there is no target {unknown[0]}, only {', '.join(targets())}")
    failed = False
    for name in targets(*wanted):
        runs, edges, fault = fuzz(name, f"-max_total_time={seconds}")
        print(f"{name:28} {runs:10,} runs {edges:6,} edges   {fault or 'no fault'}", flush=True)
        failed |= bool(fault)
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
