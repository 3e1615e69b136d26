"""A trained model on disk: `model.json` and `weights.safetensors`. Reading runs nothing in it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from defectseg.files import read_json, write_atomically, write_json
from defectseg.inference.card import ModelCard
from defectseg.nn.network import Network, Weights, all_arrays
from defectseg.registry import ModelConfig
from defectseg.serialisation import model_from_plain, to_plain
from input_pipeline.errors import UserError

_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


@dataclass(frozen=True)
class SavedModel:
    network: Network
    weights: Weights
    card: ModelCard


def save_model(folder: Path, config: ModelConfig, weights: Weights, card: ModelCard) -> None:
    arrays = all_arrays(weights)
    write_atomically(
        folder / _WEIGHTS,
        safetensors.numpy.save({name: np.array(a, order="C") for name, a in arrays.items()}),
    )
    description = {
        "model": to_plain(config),
        "classes": card.classes,
        "colours": card.colours,
        "image_size": card.image_size,
        "fit": card.fit,
        "precision": card.precision,
        "scale": card.scale,
        "threshold": card.threshold,
    }
    write_json(folder / _DESCRIPTION, description)


def read_model(path: Path) -> SavedModel:
    """Reads a model folder, or the model of a run folder."""
    path = path.expanduser()
    folder = path if (path / _DESCRIPTION).is_file() else path / "model"
    if not (folder / _DESCRIPTION).is_file():
        raise UserError(
            f"{path} holds no saved model. Give the folder that `train` wrote; it has a model "
            "from its first validation on."
        )
    description, content = read_json(folder / _DESCRIPTION), (folder / _WEIGHTS).read_bytes()
    try:
        card = ModelCard(
            classes=tuple(description["classes"]),
            colours=tuple(map(tuple, description["colours"])),
            image_size=description["image_size"],
            fit=description["fit"],
            precision=description["precision"],
            scale=description.get("scale", 1.0),
            threshold=description.get("threshold", 0.5),
            fingerprint=hashlib.sha256(repr(description).encode() + content).hexdigest()[:16],
        )
        config = model_from_plain(description["model"])
        arrays = safetensors.numpy.load(content)
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged ({error}). Copy it again.") from None

    network = Network(config, len(card.classes), card.image_size)
    expected = {(name, a.shape) for name, a in all_arrays(network.shapes).items()}
    if different := expected ^ {(name, a.shape) for name, a in arrays.items()}:
        raise UserError(
            f"{folder / _WEIGHTS} does not fit the model that {_DESCRIPTION} describes: "
            f"they differ at {min(different)[0]}."
        )
    return SavedModel(network, network.select(arrays), card)
