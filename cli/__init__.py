"""The `ocgl` command. `main` registers the commands, and most have a module of their own name.

The other modules are their parts:

- `options` declares the common options, and `settings_options` those for a graph's settings. `display` prints tables,
  notes and progress bars.
- `confirmation` asks before a command destroys data. `stored_nodes`, `label_changes` and `overwrite_check` work
  out what a file would destroy.
- `table_summary` shows how `load` reads a table. `graph_summary` describes a graph.
- `predicted_nodes` lists the nodes for `predict`, and `expired_rows` counts the rows that `load` finds too old.
- `sheet_printer` prints a sheet of predictions. When one comes back, `sheet_edits` finds edits in the wrong column,
  and `sheet_accuracy` scores it.
- `dataset_argument` opens the DATASET of `replay` and `demo`. `replay_run` replays it, and
  `replay_report` prints the result. `output_files` checks the files that `evaluate` writes.

`ocgl --help` imports every command's module. To keep that fast, those modules import NumPy, torch and the client
only inside the functions that need them.
"""
