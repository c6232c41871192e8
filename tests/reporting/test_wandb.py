"""What a job logs to W&B, and that it survives W&B's failures. Every run here is offline."""

import json
import re
import shutil
import struct
from pathlib import Path

import psutil
import pytest

from good_dist.reporting.wandb_run import WandbRun
from helpers import SHOP, SMALL_JOB, cli, in_turn, shop_log, steps, summary

FILE_HEADER_BYTES = 7
BLOCK_BYTES = 32768
FRAGMENT_HEADER = struct.Struct("<IHB")  # checksum, length, kind
CLOSING_FRAGMENT_KINDS = (1, 4)
JOB = [
    *SMALL_JOB,
    "train.validate_every=2",
    "train.checkpoint_every=2",
    "train.patience=0",
    "wandb.mode=offline",
]


def records(path):
    """Read a .wandb file, which is blocks of fragments. A record is one fragment, or spans several."""
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    offset = FILE_HEADER_BYTES
    record = b""
    while offset + FRAGMENT_HEADER.size <= len(data):
        left_in_block = BLOCK_BYTES - offset % BLOCK_BYTES
        if left_in_block < FRAGMENT_HEADER.size:
            offset += left_in_block
            continue
        _, length, kind = FRAGMENT_HEADER.unpack_from(data, offset)
        offset += FRAGMENT_HEADER.size + length
        record += data[offset - length : offset]
        if kind in CLOSING_FRAGMENT_KINDS:
            yield Record.FromString(record)
            record = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Two ranks train, lose their last checkpoint as after a kill, and resume. A chain trains too."""
    folder = tmp_path_factory.mktemp("wandb")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        settings = [*JOB, "wandb.project=shop", "wandb.group=seeds", "run.dir=run"]
        in_turn(2, [[*settings, "train.max_steps=3"]])
        shutil.rmtree("run/checkpoints/step-00000003")
        in_turn(2, [[*settings, "train.max_steps=6"]])
        shop_log(contexts=["north", *"abcdefgh"]).write_csv("log.csv")  # enough markets for every baseline
        cli("train", *SHOP, "train.max_steps=2", "wandb.mode=offline", "run.dir=shop")
    (shop_file,) = folder.glob("shop/wandb/offline-run-*/*.wandb")
    files = sorted(folder.glob("run/wandb/offline-run-*/*.wandb"))
    all_records = [record for path in files for record in records(path)]
    return {
        "folder": folder / "run",
        "starts": [record.run for record in all_records if record.HasField("run")],
        "history": [values(record.history.item) for record in all_records if record.HasField("history")],
        "summary": values(item for record in all_records for item in record.summary.update),
        "shop_history": [values(record.history.item) for record in records(shop_file)],
        "shop_summary": values(item for record in records(shop_file) for item in record.summary.update),
    }


def test_a_resumed_job_continues_the_same_wandb_run_from_the_main_rank_alone(logged):
    first, second = logged["starts"]
    assert (first.run_id, first.project, first.run_group) == (second.run_id, "shop", "seeds")
    assert values(first.config.update)["train"]["validate_every"] == 2
    assert [row["_step"] for row in logged["history"]] == [1, 2, 3, 4, 5, 6]


def test_wandb_gets_the_metrics_of_the_step_log_and_the_summary(logged):
    history = logged["history"]
    step_log = steps(logged["folder"])
    assert [row["train/loss"] for row in history] == pytest.approx(
        [step["loss"] for step in step_log], abs=1e-4
    )
    assert history[-1]["targets/c4/model"] == step_log[-1]["validation"]["c4"]["roc_auc"]
    final = summary(logged["folder"])
    assert (
        history[-1]["targets/c4/popularity"]
        == final["baselines"]["validation"]["c4"]["popularity"]["roc_auc"]
    )
    assert logged["summary"]["final/test/c4/model/ndcg@20"] == final["test"]["c4"]["ndcg@20"]
    assert sum(history[0][f"coefficients/c{number}"] for number in (1, 2, 3)) == pytest.approx(1)
    seconds = [history[0][f"seconds/{name}"] for name in ("sampling", "exchange", "compute")]
    assert min(seconds) > 0
    assert sum(seconds) <= step_log[0]["step_seconds"]
    (table, *_) = logged["folder"].glob("wandb/offline-run-*/files/media/table/recommendations*")
    assert json.loads(table.read_text())["columns"][:4] == ["src", "dst", "rank", "score"]


def test_wandb_gets_the_metrics_on_baskets(logged):
    final = summary(logged["folder"].with_name("shop"))["test"]["north"]
    for metric in ("baskets@10", "affinity@10", "cart@10", "calibration", "commonest_partner@10"):
        assert logged["shop_summary"][f"final/test/north/model/{metric}"] == final[metric]


def test_every_dashboard_panel_names_a_metric_that_was_logged(logged):
    from good_dist.reporting.dashboard import workspace

    history = {name for row in logged["history"] + logged["shop_history"] for name in row}
    view = workspace("team", "shop")
    assert json.loads(view._to_model().spec.model_dump_json())  # it validates, as it must to be published
    for panel in (panel for section in view.sections for panel in section.panels):
        if pattern := getattr(panel, "metric_regex", None):
            assert any(re.search(pattern, name) for name in history)
        elif hasattr(panel, "y"):
            assert set(panel.y) <= history
            assert panel.y
        else:
            names = getattr(panel, "metrics", None) or [panel.table_name]
            assert set(names) <= {name.partition(".")[0] for name in logged["shop_summary"]}


def test_with_no_project_wandb_is_not_started():
    cli("train", *SMALL_JOB, "train.max_steps=1", "run.dir=run")
    assert not Path("run/wandb").exists()


def test_training_goes_on_if_wandb_cannot_start():
    Path("run").mkdir()
    Path("run/wandb").touch()
    assert "W&B failed" in cli("train", *JOB, "train.max_steps=2", "run.dir=run")
    assert summary("run")["step"] == 2


def test_training_goes_on_if_wandbs_process_dies(monkeypatch):
    log_step = WandbRun.log_step

    def kill_and_log(self, record):
        for child in psutil.Process().children():
            if record.step == 2 and "wandb-core" in child.name():
                child.kill()
        log_step(self, record)

    monkeypatch.setattr(WandbRun, "log_step", kill_and_log)
    assert "W&B failed" in cli("train", *JOB, "train.max_steps=4", "run.dir=run")
    assert len(steps("run")) == 4


def test_the_dashboard_is_not_published_in_offline_mode(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert "WANDB_MODE is offline" in cli("dashboard", "--entity=team", "--project=shop", ok=False)
