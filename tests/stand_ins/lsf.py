"""bsub, bjobs, bkill and bparams, as IBM Spectrum LSF 10.1 has them."""

import os
import re
import sys
from signal import SIGINT, SIGTERM, SIGUSR2, SIGXCPU

from .common import QUEUES, REASON, directives, fail, flags

COMMANDS = ("bsub", "bjobs", "bkill", "bparams")
#: LSF_UNIT_FOR_LIMITS, RESOURCE_RESERVE_PER_TASK, and the queues' RERUNNABLE.
SITE = {"unit": "KB", "per_task": False, "reruns": True}
SIGNALS = {why: [SIGINT, SIGTERM] for why in ("cancel", "preemption", "memory")}
SIGNALS |= {"walltime": [SIGUSR2, SIGINT, SIGTERM], "cpu": [SIGXCPU, SIGINT, SIGTERM]}

_EXIT_REASONS = {
    "cancel": "TERM_OWNER: job killed by owner",
    "preemption": "TERM_PREEMPT: job killed after preemption",
    "walltime": "TERM_RUNLIMIT: job killed after reaching LSF run time limit",
    "memory": "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    "cpu": "TERM_CPULIMIT: job killed after reaching LSF CPU usage limit",
}
_GPUS = re.compile(
    r"num=(\d+)(/task|/host)?(:(mode=(shared|exclusive_process)|j_exclusive=(yes|no)|gmodel=\w+))*"
)


def bsub(queue, words):
    known = "-G -J -M -P -R -W -e -gpu -n -o -q", "-r -rn -x"
    given, command = flags(words, *known, lambda flag: _refuse(f"{flag}: Illegal option"))
    # A script that is named is only a command, whose directives are not read.
    script = f"#!/bin/sh\n{' '.join(command)}" if command else sys.stdin.read()
    written, extra = flags(directives(script, "#BSUB"), *known, _refuse)
    options = written | given
    requirements = " ".join(options.pop("-R", []))
    # Which of two would count is not documented.
    if extra or any(len(values) > 1 for flag, values in options.items()):
        _refuse("Bad or repeated option")
    one = {flag: values[0] for flag, values in options.items()}
    if "-r" in one and "-rn" in one:
        _refuse("The -r and -rn options cannot be used together")
    if one.get("-q", "normal") not in QUEUES:
        _refuse(f"{one['-q']}: No such queue")
    if not (clock := re.fullmatch(r"(?:(\d+):)?(\d+)", one.get("-W", "0"))):
        _refuse("Bad RUNLIMIT specification")
    cores = int(one.get("-n", 1))
    job = queue.add(
        script if script.startswith("#!") else f"#!/bin/sh\n{script}",
        name=one.get("-J", "NONAME"),
        queue=one.get("-q", "normal"),
        reruns="-r" in one or (queue.site["reruns"] and "-rn" not in one),
        logs={"out": one.get("-o"), "err": one.get("-e")},
        folder=os.getcwd(),
        exported=dict(os.environ),
        cores=cores,
        gpus=_gpus(queue, one["-gpu"], cores) if "-gpu" in one else 0,
        memory=_bytes(queue, one.get("-M", "0")),
        reserved=_reserved(queue, requirements, cores),
        seconds=3600 * int(clock[1] or 0) + 60 * int(clock[2]),
    )
    if "BSUB_QUIET" not in os.environ:
        which = "queue" if "-q" in one else "default queue"
        said = f"Job <{job['id']}> is submitted to {which} <{job['queue']}>."
        stream = sys.stderr if "BSUB_STDERR" in os.environ else sys.stdout
        print("Project 2024 will be charged.", said, "See 3 notices.", sep="\n", file=stream)


def _reserved(queue, requirements, cores):
    section = r"\b(select|order|rusage|span|same|affinity)\[([^\]]*)\]"
    sections = re.findall(section, requirements)
    amounts = re.findall(r"rusage\[[^\]]*\bmem=([^\]:,]*)", requirements)
    spans = [text for name, text in sections if name == "span"]
    if re.sub(section, "", requirements).strip() or len(amounts) > 1 or len(spans) > 1:
        _refuse("Bad resource requirement syntax")
    amount, _, method = "".join(amounts).partition("/")
    return _bytes(queue, amount or "0") * _times(queue, method, cores)


def _gpus(queue, text, cores):
    if not (found := _GPUS.fullmatch(text)):
        _refuse("GPU requirement is not valid")
    return int(found[1]) * _times(queue, (found[2] or "")[1:], cores)


def _times(queue, method, cores):
    return cores if method == "task" or (queue.site["per_task"] and not method) else 1


def _bytes(queue, text):
    if not (found := re.fullmatch(r"(\d+)(?:([KMGT])B?)?", text)):
        _refuse(f"{text}: MEMLIMIT value should be a positive integer")
    return int(found[1]) * 1024 ** " KMGT".index(found[2] or queue.site["unit"][0])


def _refuse(message):
    fail(f"{message}. Job not submitted.", 255)


def bjobs(queue, words):
    given, numbers = flags(words, "-J -o", "-a -noheader", _usage)
    layout = given.get("-o", [os.getenv("LSB_BJOBS_FORMAT", "jobid stat")])[-1]
    found = re.fullmatch(r"(.*?)(?: delimiter='(.)')?", layout)
    names, delimiter = found[1].split(), found[2] or " "
    jobs = [
        job
        for job in queue.jobs()
        if given.get("-J", [job["name"]]) == [job["name"]]
        and (str(job["id"]) in numbers if numbers else "-a" in given or job["phase"] != "ended")
    ]
    if not jobs:
        subject = numbers or given.get("-J")
        message = f"Job <{subject[0]}> is not found" if subject else "No unfinished job found"
        fail(message, 255 if numbers or os.getenv("LSB_BJOBS_CONSISTENT_EXIT_CODE") == "Y" else 0)
    if unknown := set(names) - _fields(jobs[0]).keys():
        fail(f"<{min(unknown)}> in the format string is not a valid field name.", 255)
    if "-noheader" not in given:
        print(delimiter.join(names).upper())
    for job in jobs:
        print(delimiter.join(str(_fields(job)[name] or "-") for name in names))


def _fields(job):
    """A job runs until its post-execution is over. If it then has status 0, it is simply done."""
    state = {"waiting": "PEND", "running": "RUN", "ending": "RUN"}.get(job["phase"])
    state = state or ("DONE" if job["status"] == 0 else "EXIT")
    reason = _EXIT_REASONS.get(job["why"])
    if not reason and (job["status"] or 0) < 0:
        reason = "TERM_EXTERNAL_SIGNAL: job killed by a signal external to LSF"
    return {
        "jobid": job["id"],
        "stat": state,
        "exit_reason": state == "EXIT" and reason,
        "pend_reason": state == "PEND" and f"{REASON};",
        "runtimelimit": job["seconds"] and f"{job['seconds'] / 60:.1f}/node1",
    }


def bkill(queue, words):
    status, jobs = 0, {str(job["id"]): job for job in queue.jobs()}
    for number in flags(words, "", "", _usage)[1] or _usage(""):
        if number in jobs and jobs[number]["phase"] != "ended":
            queue.cancel([jobs[number]])
            print(f"Job <{number}> is being terminated")
        else:
            problem = "Job has already finished" if number in jobs else "No matching job found"
            print(f"Job <{number}>: {problem}", file=sys.stderr)
            status = 255
    return status


def bparams(queue, words):
    if "-a" in flags(words, "", "-a", _usage)[0]:
        print("lsb.params configuration at Mon Mar  2 12:00:00 2026\n\tCLEAN_PERIOD = 3600")
        print(f"\tRESOURCE_RESERVE_PER_TASK = {'Y' if queue.site['per_task'] else 'N'}")


def _usage(flag):
    fail(f"Illegal option {flag}", 255)


# On the node.


def variables(queue, job):
    """A job is granted the GPUs from 2 on."""
    own = {"LSB_JOBID": job["id"], "LSB_JOBNAME": job["name"], "LSB_DJOB_NUMPROC": job["cores"]}
    own |= {"LSB_SUB_HOST": "login.example", "LS_SUBCWD": job["folder"]}
    if job["gpus"]:
        own["CUDA_VISIBLE_DEVICES"] = ",".join(str(2 + n) for n in range(job["gpus"]))
    return job["exported"] | {name: str(value) for name, value in own.items()}


def last_words(job):
    return ""


def logs(queue, job):
    return {kind: x.replace("%J", str(job["id"])) for kind, x in job["logs"].items() if x}
