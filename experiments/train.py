"""Train a model. Run the same command again to resume."""

import shlex
from pathlib import Path

from experiments.command import new_parser, parse_with_config, run


def main(argv: list[str]) -> None:
    parser = new_parser("train", __doc__)
    parser.add_argument("--workdir", type=Path, help="the run folder (default: runs/<recipe>)")
    args, config = parse_with_config(parser, argv)

    import defectseg
    from defectseg.reporting.tables import score_table
    from defectseg.runtime import tune_process

    tune_process()
    result = defectseg.train(config, args.workdir)
    print(
        f"\nTrained {result.steps} steps in {result.minutes:.1f} minutes. "
        f"The model of step {result.best_step} was the best on validation.\n"
    )
    print(score_table(result.evaluation))
    flag = shlex.quote(f"--run={result.workdir}")
    print(f"\nPictures: {result.pictures}")
    if not config.train.test_at_end:
        print(f"Test scores: defectseg evaluate {flag}")
    print(f"Your photos: defectseg predict {flag} --input=PHOTOS --output=OUT")


if __name__ == "__main__":
    run(main)
