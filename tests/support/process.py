"""Running code in a fresh Python process that imports what this one does."""

import json
import multiprocessing
import os
import subprocess
import sys

import torch


def run_python(code, **environment):
    """Return what the code prints."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def call_in_fresh_process(function, *arguments, **environment):
    """`arguments` are literals, and the result must pass through JSON."""
    code = (
        f"import json, {function.__module__} as module\n"
        f"print(json.dumps(module.{function.__name__}(*{arguments!r})))"
    )
    return json.loads(run_python(code, **environment).splitlines()[-1])


def run_forked(*jobs):
    """Run each job in a forked process at one torch thread. All must succeed."""

    def work(job):
        torch.set_num_threads(1)
        job()

    processes = [multiprocessing.get_context("fork").Process(target=work, args=[x]) for x in jobs]
    for process in processes:
        process.daemon = True
        process.start()
    for process in processes:
        process.join(300)
    assert [process.exitcode for process in processes] == [0] * len(jobs)
