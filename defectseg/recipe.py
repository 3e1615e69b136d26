"""Recipes: Python files with a `get_config()`, and overrides of their fields."""

import ast
import runpy
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from defectseg.config import Config
from defectseg.registry import model_config
from defectseg.serialisation import flatten, to_plain, unknown_field, validated
from input_pipeline.errors import UserError


def bundled_recipes() -> dict[str, Path]:
    installed = Path(__file__).with_name("recipes")
    folder = installed if installed.is_dir() else Path(__file__).parents[1] / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def _find(recipe: Path) -> Path:
    if recipe.is_file():
        return recipe
    bundled = bundled_recipes()
    # A missing `mine/quickstart.py` is a mistake, and no request for the bundled one.
    if recipe.parent in (Path(), Path("configs")) and recipe.stem in bundled:
        return bundled[recipe.stem]
    raise UserError(f"There is no recipe {recipe}. Give a file, or one of: {', '.join(bundled)}.")


def _mentions(annotation: Any, kind: type) -> bool:
    return (typing.get_origin(annotation) or annotation) is kind or any(
        _mentions(argument, kind) for argument in typing.get_args(annotation)
    )


def _parse(text: str, annotation: Any) -> Any:
    """Command-line text as a value. Validation converts numbers and booleans."""
    if text == "None" and _mentions(annotation, type(None)):
        return None
    choices = [c for part in typing.get_args(annotation) for c in typing.get_args(part)]
    if text in choices or not _mentions(annotation, tuple):
        return text
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return [item.strip() for item in text.strip("()[]").split(",") if item.strip()]
    return value if isinstance(value, tuple | list) else [value]


def _override(config: Config, path: str, value: Any) -> None:
    from ml_collections.config_flags import config_path

    known = [name for name, _ in flatten(to_plain(config)) if name != "model.name"]
    if path not in known:
        raise unknown_field(path, known)
    if isinstance(value, str):
        value = _parse(value, config_path.get_type(path, config, normalize=False))
    config_path.set_value(path, config, value)


def load_config(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config of a recipe file or a bundled recipe's name.

    `overrides` maps dotted paths to values: `{"train.max_minutes": 10}`. The path `model` takes
    a model's name, and swaps the architecture before the other overrides apply.
    """
    path = _find(Path(recipe))
    get_config = runpy.run_path(str(path)).get("get_config") if path.suffix == ".py" else None
    config = get_config() if get_config else None
    if not isinstance(config, Config):
        raise UserError(f"{path} must be a Python file whose get_config() returns a Config.")
    config.name = config.name or path.stem
    fields = dict(overrides or {})
    if "model" in fields:
        config.model = model_config(fields.pop("model"))()
    for name, value in fields.items():
        _override(config, name, value)
    return validated(config)
