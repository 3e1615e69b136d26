"""Score a run's best model on labelled photos."""

from pathlib import Path

from experiments.command import add_json_flag, add_run_flags, new_parser, run


def main(argv: list[str]) -> None:
    parser = new_parser("evaluate", __doc__)
    add_run_flags(parser)
    parser.add_argument("--data", type=Path, metavar="DIR", help="default: the run's own data")
    parser.add_argument("--split", default="test", choices=["train", "val", "test"])
    add_json_flag(parser)
    args = parser.parse_args(argv)

    import defectseg
    from defectseg.files import write_json
    from defectseg.reporting.tables import score_table
    from defectseg.runtime import tune_process

    tune_process()
    evaluation = defectseg.evaluate(args.run, args.data, args.split, models=args.models)
    print(score_table(evaluation))
    if args.json:
        write_json(args.json, evaluation.to_plain())


if __name__ == "__main__":
    run(main)
