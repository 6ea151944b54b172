"""Lists the files of a folder that holds one Parquet table, as Spark, Hive, Athena and pyarrow write it."""

import re
from pathlib import Path
from urllib.parse import unquote

from ocgl.schema.errors import Refused

PARQUET_MAGIC = b"PAR1"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Partition = dict[str, str]  # the columns that a file's folders give to all of its rows, as in `country=SE/`


def parquet_parts(folder: str) -> dict[str, Partition]:
    """Returns the partition of each data file, by its absolute path, in the order in which to read them.

    Names that start with `_` or `.`, such as `_SUCCESS` and `.part-0.crc`, are the writer's own notes.
    """
    root = Path(folder).absolute()
    if (root / "_delta_log").exists():
        raise Refused(f"{folder} is a Delta table, whose files include deleted rows; export it as Parquet.")
    parts = {}
    for path in sorted(root.rglob("*"), key=_natural_order):
        names = path.relative_to(root).parts
        hidden = any(name[0] in "_." and "=" not in name for name in names)
        if hidden or not path.is_file() or not path.stat().st_size:
            continue
        with path.open("rb") as file:
            if file.read(len(PARQUET_MAGIC)) != PARQUET_MAGIC:
                raise Refused(
                    f"{Path(folder, *names)} is not a Parquet file; move it out of the folder, or name one file."
                )
        pairs = (map(unquote, name.split("=", 1)) for name in names[:-1] if "=" in name)
        parts[str(path)] = {key: "" if value == _NO_VALUE else value.strip() for key, value in pairs}
    if not parts:
        raise Refused(f"The folder {folder} has no Parquet files.")
    return parts


def _natural_order(path: Path) -> list[str | int]:
    """Sorts `month=2` before `month=10`, so that a table that is partitioned by date is read in order of time."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(path)))]
