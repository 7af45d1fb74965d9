"""qsub, qselect, qstat and qdel, as OpenPBS has them, or Torque. There are two servers."""

import os
import pwd
import re
import sys
from pathlib import Path
from signal import SIGTERM

from .common import QUEUES, REASON, directives, fail, flags

COMMANDS = ("qsub", "qselect", "qstat", "qdel")
#: The kind is "openpbs", "torque", or "old", whose exit statuses do not tell of limits.
SITE = {"kind": "openpbs", "history": True}
SIGNALS = {why: [SIGTERM] for why in ("cancel", "preemption", "walltime", "memory", "cpu")}

_SERVERS = ("server.example", "other.example")
_USER = pwd.getpwuid(os.getuid()).pw_name
_IN_CHUNKS = {"ncpus", "mem", "vmem", "ngpus", "mpiprocs", "host"}
_LIMITS = {
    "openpbs": {"memory": -27, "walltime": -29, "cpu": -25},
    "torque": {"memory": -10, "walltime": -11, "cpu": -12},
    "old": {},
}
_RESOURCES = {"memory": "mem", "walltime": "walltime", "cpu": "ncpus"}
# The exit statuses are the last byte of errors 15001 and 15139.
_UNKNOWN, _FINISHED = 153, 35


def qsub(queue, words):
    known = "-A -M -N -P -W -e -j -l -m -o -q -r -v", "-V"
    given, rest = _flags("qsub", words, *known)
    script = Path(rest[0]).read_text() if rest else sys.stdin.read()
    written, extra = _flags("qsub", directives(script, os.getenv("PBS_DPREFIX", "#PBS")), *known)
    if extra:
        fail(f"qsub: directive error: {extra[0]}", 1)
    last = {flag: values[-1] for flag, values in (written | given).items()}
    name, _, server = last.get("-q", "normal").partition("@")
    server = _server("qsub", server)
    if (name or "normal") not in QUEUES:
        fail("qsub: Unknown queue", 170)
    if last.get("-r", "y") not in ("y", "n"):
        fail("qsub: illegal -r value", 2)
    asked = _resources(queue, [*written.get("-l", []), *given.get("-l", [])])
    job = queue.add(
        script if script.startswith("#!") else f"#!/bin/sh\n{script}",
        name=last.get("-N", "STDIN"),
        queue=name or "normal",
        server=server,
        reruns=last.get("-r") != "n",
        logs={"out": last.get("-o"), "err": last.get("-e")},
        folder=str(queue.folder),  # It stands for the home folder, where jobs start.
        origin=os.getcwd(),
        exported=dict(os.environ) if "-V" in last else {},
        **asked,
    )
    print(_id(job))


def _resources(queue, lists):
    pairs = [pair for text in lists for pair in text.split(",")]
    if not all("=" in pair for pair in pairs):
        fail("qsub: illegal -l value", 2)
    wide, is_torque = dict(pair.split("=", 1) for pair in pairs), queue.site["kind"] == "torque"
    known = {"nodes", "mem", "pmem", "vmem"} if is_torque else {"select", "place", "nodes"}
    if "select" in wide and wide.keys() & {"nodes", *_IN_CHUNKS} and not is_torque:
        fail('qsub: "-lresource=" cannot be used with "select" or "place"', 188)
    unknown = wide.keys() - known - {"walltime"} - (set() if is_torque else _IN_CHUNKS)
    first = wide.get("select", wide.get("nodes", "")).split("+")[0]
    chunk = dict(part.split("=") for part in first.split(":") if "=" in part)
    allowed = {"ppn", "gpus"} if is_torque else _IN_CHUNKS | ({"ppn"} if "nodes" in wide else set())
    if unknown := unknown | (chunk.keys() - allowed):
        fail(f"qsub: Unknown resource: {min(unknown)}", 188)
    own = wide | chunk
    size = re.fullmatch(r"(\d+)([kmgt]?)b", own.get("mem", "0b").lower())
    counts = own.get("ncpus", own.get("ppn", "1")), own.get("ngpus", own.get("gpus", "0"))
    clock = own.get("walltime", "0").split(":")
    if not (size and all(map(str.isdigit, [*counts, *clock]))):
        fail("qsub: Illegal attribute or resource value", 174)
    return {
        "cores": int(counts[0]),
        "gpus": int(counts[1]),
        "memory": int(size[1]) * 1024 ** " kmgt".index(size[2] or " "),
        "seconds": sum(int(part) * 60**n for n, part in enumerate(reversed(clock))),
    }


def qselect(queue, words):
    given, rest = _flags("qselect", words, "-N -q -u", "")
    if rest:
        fail("usage: qselect [-N name] [-q destination] [-u user_name]", 2)
    name, _, server = given.get("-q", [""])[-1].partition("@")
    server = _server("qselect", server)
    for job in queue.jobs():
        wanted = {"-N": job["name"], "-u": _USER}
        is_here = job["server"] == server and name in ("", job["queue"])
        is_chosen = all(given.get(flag, [x]) == [x] for flag, x in wanted.items())
        if is_here and is_chosen and not _problem(queue, job):
            print(_id(job))


def qstat(queue, words):
    is_torque, status = queue.site["kind"] == "torque", 0
    given, names = _flags("qstat", words, "", "-f -x --version")
    if "--version" in given:
        fail("Version: 6.1.3", 0) if is_torque else print("pbs_version = 23.06.06")
        return 0
    assert "-f" in given and names, "only the full listing of named jobs is imitated"
    if "-x" in given and not is_torque and not queue.site["history"]:
        fail("qstat: PBS is not configured to maintain job history", 0)
    for name in names:
        job = _find(queue, "qstat", name)
        problem = _problem(queue, job)
        if problem == _UNKNOWN:
            print(f"qstat: Unknown Job Id {'Error ' * is_torque}{name}", file=sys.stderr)
        elif problem and "-x" not in given:
            advice = "use -x or -H to obtain historical job information"
            print(f"qstat: {name} Job has finished, {advice}", file=sys.stderr)
        elif "-x" in given and is_torque:  # There it asks for XML.
            print(f"<Data><Job><Job_Id>{_id(job)}</Job_Id></Job></Data>")
            continue
        else:
            print(f"Job Id: {_id(job)}", *map(_folded, _attributes(queue, job)), "", sep="\n")
            continue
        status = problem
    return status


def _attributes(queue, job):
    kind, why, seconds = queue.site["kind"], job["why"], job["seconds"]
    end = "C" if kind == "torque" else "F"
    state = {"waiting": "Q", "running": "R", "ending": "E", "ended": end}[job["phase"]]
    comment = "Job run at Mon Mar 02 at 12:00 on (node1:ncpus=1:mem=2097152kb)"
    status = job["status"]
    if status is not None:  # It is that of the login shell, which does not catch SIGTERM.
        status = _LIMITS[kind].get(why, 256 + SIGTERM if why and status >= 0 else status)
        status = 256 - status if status < 0 and why not in _LIMITS[kind] else status
    if why in ("cancel", "preemption"):
        comment += f" and terminated by {_USER}@login.example"
    elif state == "F" and why in _LIMITS[kind]:
        comment += f" and exceeded resource {_RESOURCES[why]}"
    elif state == "F":
        comment += " and failed" if status else " and finished"
    if job["queue"] == "stalled":
        comment = f"Not Running: {REASON}"
    yield f"Job_Name = {job['name']}"
    if job["queue"] != "stalled":
        yield f"resources_used.mem = {job['used'] >> 10}kb"
    yield f"job_state = {state}"
    yield f"Resource_List.mem = {job['memory'] >> 20}mb"
    if seconds:
        clock = seconds // 3600, seconds // 60 % 60, seconds % 60
        yield "Resource_List.walltime = {:02}:{:02}:{:02}".format(*clock)
    if kind != "torque":
        ended = 91 if why in ("cancel", "preemption") else 93 if status else 92
        substates = {"Q": 10, "R": 42, "E": 51, "F": ended}
        yield f"substate = {substates[state]}"
    yield f"Variable_List = PBS_O_QUEUE={job['queue']},PBS_O_WORKDIR={job['origin']}"
    if kind != "torque" or state == "Q":
        yield f"comment = {comment}"
    if status is not None:
        yield f"{'exit_status' if kind == 'torque' else 'Exit_status'} = {status}"


def _folded(attribute):
    """A long line goes on after a tab, even in the middle of a word."""
    return "\n\t".join(re.findall(r".{1,78}", f"    {attribute}"))


def qdel(queue, words):
    status = 0
    for name in _flags("qdel", words, "", "")[1] or fail("usage: qdel job_identifier...", 2):
        job = _find(queue, "qdel", name)
        if problem := _problem(queue, job):
            what = "Unknown Job Id" if problem == _UNKNOWN else "Job has finished"
            print(f"qdel: {what} {name}", file=sys.stderr)
            status = problem
        elif job["phase"] in ("ending", "ended"):
            print(f"qdel: Request invalid for state of job {name}", file=sys.stderr)
            status = 168
        else:
            queue.cancel([job])
    return status


def _find(queue, command, name):
    """A bare number is the default server's, even when the question goes to another."""
    if not (found := re.fullmatch(r"(\d+)(?:\.([^@]+))?(?:@(.+))?", name)):
        fail(f"{command}: illegally formed job identifier: {name}", 1)
    parent = _server(command, found[2])
    if _server(command, found[3] or parent) != parent:
        return None
    return next((job for job in queue.jobs() if _id(job) == f"{found[1]}.{parent}"), None)


def _problem(queue, job):
    if not job or (job["phase"] == "ended" and not queue.site["history"]):
        return _UNKNOWN
    return _FINISHED if job["phase"] == "ended" and queue.site["kind"] != "torque" else 0


def _server(command, name):
    known = [server for server in _SERVERS if name in (None, "", server, server.split(".")[0])]
    if not known:
        fail(f"Unknown Host.\n{command}: cannot connect to server {name} (errno=15008)", 255)
    return known[0]


def _flags(command, words, with_value, without):
    return flags(words, with_value, without, lambda x: fail(f"{command}: invalid option {x}", 2))


def _id(job):
    return f"{job['id']}.{job['server']}"


# On the node.


def variables(queue, job):
    """A job is granted the GPUs from 2 on."""
    own = {"PBS_JOBID": _id(job), "PBS_JOBNAME": job["name"], "PBS_O_WORKDIR": job["origin"]}
    own |= {"PBS_O_HOST": "login.example", "PBS_ENVIRONMENT": "PBS_BATCH"}
    gpus = [str(2 + n) for n in range(job["gpus"])]
    if queue.site["kind"] == "torque":
        queue.file(job, "gpus").write_text("".join(f"node-gpu1-gpu{gpu}\n" for gpu in gpus))
        own |= {"PBS_NUM_PPN": str(job["cores"]), "PBS_GPUFILE": str(queue.file(job, "gpus"))}
    else:
        own |= {"NCPUS": str(job["cores"]), "OMP_NUM_THREADS": str(job["cores"])}
        own |= {"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {}
    return queue.site["login"] | job["exported"] | own


def last_words(job):
    amounts = {
        "memory": f"{job['used'] >> 10}kb exceeded limit {job['memory'] >> 10}kb",
        "walltime": f"{job['seconds'] + 5} exceeded limit {job['seconds']}",
        "cpu": f"7.9 exceeded limit {job['cores']} (sum)",
    }
    why = job["why"]
    return f"=>> PBS: job killed: {_RESOURCES[why]} {amounts[why]}\n" if why in amounts else ""


def logs(queue, job):
    def path(kind, given):
        plain = f"{job['name']}.{kind[0]}{job['id']}"
        if given and given.endswith("/") and queue.site["kind"] != "torque":
            return f"{given}{_id(job)}.{kind[:2].upper()}"
        return os.path.join(job["origin"], given or "") + plain * (not given or given[-1] == "/")

    return {kind: path(kind, given) for kind, given in job["logs"].items()}
