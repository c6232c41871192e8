"""The batch scripts, on a real Slurm of two nodes inside a network namespace."""

import os
import re
import stat
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from helpers import ROOT, SHOP, SMALL_JOB, assert_same_run, cli, running, shop_log, steps, wait_until, write

SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=requeue
GresTypes=gpu
NodeName=node[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=16 Gres=gpu:8
PartitionName=usual Nodes=ALL Default=yes PriorityTier=1 GraceTime=60
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


class Slurm:
    """Runs Slurm's commands on `host`, for the cluster whose slurm.conf is in `folder`."""

    def __init__(self, host, folder):
        self.host = [*host, "env", f"SLURM_CONF={folder}/slurm.conf"]

    def __call__(self, *command, check=True):
        """Run a command to its end, and return what it printed."""
        site = {"GOOD_DIST_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
        result = subprocess.run([*self.host, *command], env=os.environ | site, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result.stdout.strip()

    def submit(self, script, *args, flags=()):
        """Submit one of the scripts in slurm/, and return the job's id."""
        return self("sbatch", "--parsable", *flags, ROOT / "slurm" / script, *args)

    def finish(self, job):
        """Wait for all of the job's tasks, and return what they printed."""
        wait_until(lambda: not self("squeue", "--noheader", "--jobs", job), seconds=300, pause=0.5)
        output = "".join(path.read_text() for path in Path().glob(f"slurm-{job}*.out"))
        states = re.findall(r"JobState=(\w+)", self("scontrol", "show", "job", job))
        assert set(states) == {"COMPLETED"}, output
        return output

    def wait_for_steps(self, job, count):
        """Wait until the run in the folder `run` has `count` steps. Fail at once if its job ends first."""

        def reached():
            assert self("squeue", "--noheader", "--jobs", job), Path(f"slurm-{job}.out").read_text()
            return Path("run/metrics.jsonl").exists() and len(steps("run")) >= count

        wait_until(reached, pause=0.5)


@pytest.fixture(scope="module")
def slurm(require, new_host):
    """An idle cluster of two nodes, whose daemons end with the module's tests."""
    require("slurmctld", "slurmd", "sbatch", "munged")
    host = new_host()
    subprocess.run([*host, "ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)  # for getaddrinfo
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        slurm = Slurm(host, folder)
        write(folder / "slurm.conf", SETTINGS.format(folder=folder))
        write(folder / "gres.conf", f"Name=gpu File={folder}/gpu[0-7]")
        for number in range(8):  # Slurm hands out device files, and these are copies of /dev/null
            os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o600, Path(os.devnull).stat().st_rdev)
        (folder / "key").write_bytes(os.urandom(128))

        def daemon(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            stack.enter_context(running(subprocess.Popen([*slurm.host, *command], cwd=folder, **quiet)))

        daemon(
            "munged",
            "--foreground",
            "--force",
            f"--socket={folder}/munge",
            f"--key-file={folder}/key",
            f"--pid-file={folder}/munge.pid",
            f"--seed-file={folder}/seed",
        )
        wait_until((folder / "munge").exists)
        daemon("slurmctld", "-D")
        for node in ("node1", "node2"):
            daemon("slurmd", "-D", "-N", node)
        idle = ["sinfo", "--noheader", "--partition=usual", "--format=%D %t"]
        wait_until(lambda: slurm(*idle, check=False) == "2 idle", pause=0.5)
        yield slurm
        slurm("scancel", "--me", "--signal=KILL", "--full", check=False)


def test_a_job_on_two_nodes_follows_its_preparation_and_equals_one_rank(slurm):
    settings = [*SMALL_JOB, "train.max_steps=6"]
    prepared = slurm.submit("prepare.sbatch", *settings, "graph.parts=2")
    flags = ["--gres=gpu:1", f"--dependency=afterok:{prepared}"]
    job = slurm.submit("nodes.sbatch", *settings, "run.dir=a run", flags=flags)
    assert "2 parts" in slurm.finish(prepared)
    assert "on 2 ranks" in slurm.finish(job)
    cli("train", *settings, "run.dir=one")
    assert_same_run("a run", "one")


def choices_of(run):
    """The seed, the targets and the aggregator of a run."""
    config = yaml.safe_load(Path(run, "config.yaml").read_text())
    return config["train"]["seed"], config["task"]["targets"], config["model"]["aggregator"]


def test_an_array_runs_over_seeds_targets_and_configs(slurm):
    """The two seeds start together, on data that is not prepared, and each has a graph server."""
    settings = [*SMALL_JOB, "train.max_steps=2", "data.synthetic.seed=7"]
    choices = ["task.targets=c2", write("stack.yaml", "model: {aggregator: stack}"), "--"]
    seeds = slurm.submit(
        "array.sbatch", *settings, "graph.store=distgraph", "run.dir=seeds", flags=["--array=3-4"]
    )
    slurm.finish(seeds)
    slurm.finish(slurm.submit("array.sbatch", *choices, *settings, "run.dir=choices", flags=["--array=0-1"]))
    assert choices_of("seeds/3") == (3, ["c4"], "sum")
    assert choices_of("seeds/4") == (4, ["c4"], "sum")
    assert choices_of("choices/0") == (0, ["c2"], "sum")
    assert choices_of("choices/1") == (0, ["c4"], "stack")


def test_an_array_shares_one_sweep(slurm):
    settings = [*SMALL_JOB, "train.max_steps=2", "--search=model.dropout=0..0.5", "run.dir=sweep"]
    output = slurm.finish(slurm.submit("sweep.sbatch", "--trials=2", *settings, flags=["--array=0-1"]))
    assert "2 complete" in output
    assert sorted(path.name for path in Path("sweep").glob("trial-*")) == ["trial-0", "trial-1"]
    assert 0 < yaml.safe_load(Path("sweep/best.yaml").read_text())["model"]["dropout"] < 0.5


def test_an_array_forecasts_a_season_each_and_the_last_task_sums_up(slurm):
    shop_log().write_csv("log.csv")
    settings = ["--seasons=2", *SHOP, "train.max_steps=2", "run.dir=backtest"]
    output = slurm.finish(slurm.submit("backtest.sbatch", *settings, flags=["--array=1-2"]))
    assert output.count("Season 1 of 2") == output.count("Season 2 of 2") == 1
    assert "Over 2 seasons" in output


def test_a_job_is_requeued_before_its_time_limit_and_on_preemption_and_completes(slurm):
    """The job reads its config anew at each start, which lets the test end it."""
    write("job.yaml", "train: {max_steps: 100000, patience: 0}")
    job = slurm.submit("node.sbatch", "--config=job.yaml", *SMALL_JOB, "run.dir=run", flags=["--gres=gpu:1"])

    def wait_for_requeue(restarts):
        wait_until(lambda: f"Restarts={restarts}" in slurm("scontrol", "show", "job", job), pause=0.5)
        return len(steps("run"))

    slurm.wait_for_steps(job, 2)
    slurm("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_for_steps(job, wait_for_requeue(1) + 2)
    slurm("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=sleep 2")
    last = wait_for_requeue(2) + 2
    write("job.yaml", f"train: {{max_steps: {last}, patience: 0}}")

    output = slurm.finish(job)
    assert output.count("Saved and stopped") == output.count("Resuming after") == 2
    assert [step["step"] for step in steps("run")] == list(range(1, last + 1))
    assert not list(Path().glob(".good-dist-stop*"))
