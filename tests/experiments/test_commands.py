import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from experiments import evaluate, summary, train
from experiments.__main__ import COMMANDS


def python(*args, **options):
    return subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_no_heavy_library(command):
    process = python("-X", "importtime", "-m", "experiments", command, "--help")
    assert process.stdout.startswith(f"usage: defectseg {command}")
    assert "numpy" not in process.stderr


def test_train_then_evaluate_print_the_same_table(tiny, tiny_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("defectseg.runtime.tune_process", lambda: None)
    run = shutil.copytree(tiny_run.workdir, tmp_path / "moved")
    overrides = [part for path, value in tiny.items() for part in (f"--config.{path}", value)]
    train.main(["--config=configs/quickstart.py", f"--workdir={run}", *overrides])
    trained = capsys.readouterr().out
    evaluate.main([f"--run={run}", f"--json={tmp_path / 'scores.json'}"])
    table = capsys.readouterr().out
    # `evaluate` goes on to the crack scores.
    assert table[: table.index("importance-weighted")] in trained
    assert str(run / "pictures") in trained
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert f"{scores['classes']['background']['iou']:.4f}" in table
    assert scores["split"] == "test"


def test_summary(tmp_path, capsys):
    flags = ["--config=fortress_csdd", "--size=256", "--config.model.tikan.max_pixels=256"]
    summary.main([*flags, f"--json={tmp_path / 's.json'}"])
    printed, written = capsys.readouterr().out, json.loads((tmp_path / "s.json").read_text())
    assert f"{written['parameters']:,}" in printed
    assert f"{written['macs'] / 1e9:.2f} G" in printed
    assert "2.89 M" in printed
    assert printed.endswith("Active TiKAN sites:\n  encoder_5 (16x16x512)\n")


def test_csdd_without_data_explains_and_writes_nothing(tmp_path):
    process = python("-m", "experiments.train", "--config=configs/fortress_csdd.py", cwd=tmp_path)
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    for advice in ("not public", "--config=fortress_custom", "--config.data.name=synthetic"):
        assert advice in process.stderr
    assert not list(tmp_path.iterdir())


def test_every_command_is_listed():
    files = {path.stem for path in Path(train.__file__).parent.glob("[!_]*.py")}
    assert files - {"command"} == set(COMMANDS)


def test_a_tilde_after_an_equals_sign_is_the_home_folder():
    code = "from experiments.command import run; run(print, ['--workdir=~/a', '--b=c=~/d'])"
    assert python("-c", code).stdout.strip() == str([f"--workdir={Path.home()}/a", "--b=c=~/d"])
