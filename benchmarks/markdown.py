"""Prints Markdown tables for the docs, one row at a time."""


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def head(*headings: str) -> None:
    print()
    row(*headings)
    print("|---" * len(headings) + "|")


def comparison(title: str, rival: str, ours: dict[str, float], runs: list[dict[str, float]]) -> None:
    """Print ocgl's figures beside the best of a rival's runs. Each figure's unit says which way is better."""
    head(title, rival, "ocgl", "ratio")
    for name, value in ours.items():
        is_time, is_share = "(ms)" in name, "%" in name
        digits = 2 if is_time else int(is_share)
        if found := [run[name] for run in runs if name in run]:
            best = min(found) if is_time else max(found)
            ratio = "" if is_share else f"{best / value if is_time else value / best:.1f}×"
            row(name, f"{best:,.{digits}f}", f"{value:,.{digits}f}", ratio)
        else:
            row(name, "", f"{value:,.{digits}f}", "")
