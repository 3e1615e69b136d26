"""The benchmark's rows as Markdown."""

from tabulate import tabulate

from benchmarks.contest.case import Row

_TITLES = {"fortress": "FORTRESS", "ccsn": "CCSN"}


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def _name(row: Row) -> str:
    task = row["task"].partition("_")[0]
    return f"{_TITLES[row['model']]} {task}, {row['batch_size']}x{row['size']}x{row['size']}"


def _time(row: Row, who: str) -> str:
    if f"{who}_ms" not in row:
        return ""
    variant, precision = row[f"{who}_variant"], row[f"{who}_precision"]
    parts = [] if variant in ("ours", "default") else [variant.removeprefix("baseline, ")]
    parts += [] if precision in variant else [precision]
    return f"{_number(row[f'{who}_ms'])} ({', '.join(parts)})"


def _ratio(row: Row, theirs: str, ours: str = "ours") -> str:
    return f"{row[f'{theirs}_ms'] / row[f'{ours}_ms']:.2f}" if f"{theirs}_ms" in row else ""


def _networks(row: Row) -> Row:
    return {
        "Milliseconds": _name(row),
        "Ours": _time(row, "ours"),
        "PyTorch default": _time(row, "torch_default"),
        "PyTorch best": _time(row, "torch_best"),
        "Default / ours": _ratio(row, "torch_default"),
        "Best / ours": _ratio(row, "torch_best"),
        "Best / ours, both float32": _ratio(row, "torch_float32", "ours_float32"),
    }


def _memory(row: Row) -> Row:
    ours, theirs = row["ours_peak_mb"], row.get("torch_default_peak_mb")
    where = "resident" if row["platform"] == "cpu" else "device"
    return {
        f"Peak {where} memory, MB": _name(row | {"task": "train"}),
        "Ours": f"{ours:,}",
        "PyTorch default": f"{theirs:,}" if theirs else "",
        "Ours / default": f"{ours / theirs:.2f}" if theirs else "",
    }


def _export(row: Row) -> Row:
    return {
        "Milliseconds": _name(row),
        "Ours, fastest": _time(row, "ours"),
        "Baseline, ONNX Runtime": _time(row, "torch_default"),
        "Baseline, fastest": _time(row, "torch_best"),
        "ONNX Runtime / ours": _ratio(row, "torch_default"),
        "Fastest / ours": _ratio(row, "torch_best"),
    }


def _loop(row: Row) -> Row:
    return {
        "Milliseconds a step": _name(row),
        "Bare step": _number(row["bare_ms"]),
        "Loop": _number(row["steps_ms"]),
        f"With a validation every {row['steps_per_epoch']}": _number(row["ours_ms"]),
        "Bare / loop": f"{row['bare_ms'] / row['steps_ms']:.1%}",
        "Bare / with validation": f"{row['bare_ms'] / row['ours_ms']:.1%}",
    }


def _predict(row: Row) -> Row:
    return {
        "Seconds": f"{_TITLES[row['model']]} `predict`, one {row['photo']} photo",
        "First time": _number(row["ours_first_call_s"]),
        "Warm cache": _number(row["ours_ms"] / 1000),
        "From ONNX": _number(row["onnx_ms"] / 1000) if "onnx_ms" in row else "",
    }


def _variants(row: Row) -> list[Row]:
    return [
        {
            "Every contender": "" if n else _name(row),
            "Form": variant["name"],
            "Precision": variant["precision"],
            "Median ms": _number(variant["ms"]),
            "Range": "-".join(_number(end(variant["turns_ms"])) for end in (min, max)),
            "Turns": len(variant["turns_ms"]),
            "Compile and first call, s": f"{variant['first_call_s']:.1f}",
        }
        for n, variant in enumerate(row.get("variants", ()))
    ]


def markdown(rows: list[Row]) -> str:
    kinds = {("train", "infer"): _networks, "memory": _memory, "export": _export}
    kinds |= {"loop": _loop, "predict": _predict}
    tables = [
        [cells(row) for row in rows if row["task"].startswith(tasks)]  # type: ignore[arg-type]
        for tasks, cells in kinds.items()
    ]
    tables.append([line for row in rows for line in _variants(row)])
    return "\n\n".join(
        tabulate(table, "keys", "github", disable_numparse=True) for table in tables if table
    )
