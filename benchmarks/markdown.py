"""Prints Markdown tables for the docs, one row at a time."""


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def head(*headings: str) -> None:
    print()
    row(*headings)
    print("|---" * len(headings) + "|")
