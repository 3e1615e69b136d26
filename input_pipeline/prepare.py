"""Writes a data set as ArrayRecord files."""

from pathlib import Path

from input_pipeline.config import DataConfig
from input_pipeline.errors import UserError
from input_pipeline.layouts.detect import data_folder


def prepare_data(config: DataConfig, output: str | Path) -> Path:
    """Writes the data under `output`, a TFDS data_dir. Returns the folder to use as data.path."""
    from input_pipeline import builders

    if config.name != "synthetic" and (config.path or config.name not in builders.ARCHIVES):
        data_folder(config)  # says where to get missing data, before TFDS makes any folder
    builder_class = builders.BUILDERS.get(config.name, builders.DefectFolder)
    builder = builder_class(data=config, data_dir=Path(output).expanduser().absolute())
    if builder.is_prepared():
        raise UserError(f"{builder.data_dir} exists already. Remove it, or choose another output.")
    builder.download_and_prepare(
        download_config=builders.tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return Path(builder.data_dir)
