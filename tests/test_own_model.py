"""Runs the example of docs/own-model.md as it is printed there."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1]


def test_the_documented_model_trains_saves_and_predicts(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "own-model.md").read_text()
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "my_models.py").write_text(blocks["python"])
    (tmp_path / "photos").mkdir()
    Image.effect_noise((45, 37), 50).save(tmp_path / "photos" / "wall.png")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(*arguments):
        command = [sys.executable, "-m", "experiments", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    train, predict = (shlex.split(line)[1:] for line in blocks["sh"].splitlines())
    shorter = ["data.image_size=32", "data.synthetic_images=24", "train.max_steps=3"]
    trained = run(*train, *(f"--config.{setting}" for setting in shorter))
    assert trained.returncode == 0, trained.stderr
    predicted = run(*predict)
    assert predicted.returncode == 0, predicted.stderr
    assert np.asarray(Image.open(tmp_path / "out" / "masks" / "wall.png")).shape == (37, 45)

    without_the_file = run(*(part for part in predict if not part.startswith("--models")))
    assert without_the_file.returncode == 1
    assert "--models=FILE" in without_the_file.stderr
