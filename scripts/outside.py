"""Run other projects' test suites with cpuenv and without, and list the tests that differ."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

CPYTHON = ["test_subprocess", "test_os", "test_site", "test_concurrent_futures"]
CPYTHON += (f"test_multiprocessing_{p}" for p in ("fork", "spawn", "forkserver", "main_handling"))
JOBLIB = "joblib.test.test_parallel"
SUITES = {
    **{name: ["-m", "test", name, "--junit-xml"] for name in CPYTHON},
    JOBLIB: ["-m", "pytest", "-p", "no:cacheprovider", "--pyargs", JOBLIB, "--junit-xml"],
}
UNDER_CPUENV = [sys.executable, "-m", "cpuenv", "run", "-q", "--"]
AT_ONCE = 4  # these suites mostly sleep


def outcomes(suite: str, python: list[str]) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.xml")
        command = [*python, *SUITES[suite], str(results)]
        done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
        cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
        if not cases:
            print(f"{suite} ran no test: {done.stderr.decode().strip()[-200:]}", flush=True)
    return {f"{case.get('classname', '')} {case.get('name')}": outcome(case) for case in cases}


def outcome(case: ElementTree.Element) -> str:
    kinds = (kind for kind in ("error", "failure", "skipped") if case.find(kind) is not None)
    return next(kinds, "passed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--python", default=sys.executable, help="some builds leave suites out")
    given = parser.parse_args()
    ways, differences = ([given.python], [*UNDER_CPUENV, given.python]), 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        runs = {s: [pool.submit(outcomes, s, way) for way in ways] for s in given.suites}
        for suite, pair in runs.items():
            bare, ours = (run.result() for run in pair)
            differing = sorted(n for n in bare.keys() | ours.keys() if bare.get(n) != ours.get(n))
            print(f"{suite}: {len(bare)} tests, {len(differing)} differ", flush=True)
            for name in differing:
                print(f"  {name.strip()}: {bare.get(name)} without, {ours.get(name)} with cpuenv")
            differences += len(differing) or not bare
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
