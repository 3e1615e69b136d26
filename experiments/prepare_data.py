"""Write a data set as ArrayRecord files for TFDS and Cloud TPU."""

import shlex
from pathlib import Path

from experiments.command import new_parser, parse_with_overrides, run


def main(argv: list[str]) -> None:
    parser = new_parser("prepare_data", __doc__)
    parser.usage = "%(prog)s [--data DIR] [--config RECIPE] --output DIR"
    parser.add_argument("--data", metavar="DIR", help="the folder of photos and labels")
    parser.add_argument("--output", type=Path, metavar="DIR", required=True, help="a TFDS data_dir")
    args, overrides = parse_with_overrides(parser, ["--config=fortress_custom", *argv])

    from defectseg import load_config
    from input_pipeline.prepare import prepare_data

    config = load_config(args.config, overrides)
    config.data.path = args.data or config.data.path
    folder = prepare_data(config.data, args.output)
    print(f"Train on it with {shlex.quote(f'--config.data.path={folder}')}")


if __name__ == "__main__":
    run(main)
