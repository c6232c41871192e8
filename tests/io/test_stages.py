"""A slow stage says what it is doing, and a quick one says nothing."""

import time

from good_dist.io import stages
from good_dist.io.stages import stage


def wait_for_a_line(capsys):
    while not (line := capsys.readouterr().err):
        time.sleep(0.01)
    return line


def test_a_stage_that_ends_in_its_quiet_time_prints_nothing(capsys, monkeypatch):
    monkeypatch.setattr(stages, "QUIET_SECONDS", 3600)
    with stage("Reading"):
        pass
    assert capsys.readouterr() == ("", "")


def test_a_slow_stage_prints_the_innermost_work_and_its_count(capsys, monkeypatch):
    monkeypatch.setattr(stages, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(stages, "INTERVAL_SECONDS", 0.01)
    with stage("Evaluating"), stage("Testing\x1b markets", total=2000) as markets:
        markets.advance(1200)
        while "Testing  markets: 1,200 of 2,000 (" not in (line := wait_for_a_line(capsys)):
            assert "\x1b" not in line


def test_only_the_main_rank_announces_a_stage(capsys, monkeypatch):
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        with stage(f"Partitioning on rank {rank}", at_once=True):
            pass
    assert capsys.readouterr().err == "Partitioning on rank 0...\n"
