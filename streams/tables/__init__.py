"""Reads a user's own files of nodes, edges and labels: CSV, TSV, workbooks, Parquet or JSON Lines.

`table.Table` drives a pipeline whose stages are, in order:

1. `options` holds what the user said about the file, such as which column has the ids.
2. `table_file` opens the file, undoes gzip and the text encoding, and recognises the format. `workbook` picks a
   sheet, and `parquet_folder` lists a folder's parts.
3. `csv_header` finds a CSV file's delimiter, and its or a sheet's header row.
4. `parsers` cuts the file into `chunks`: a few thousand rows each, held as columns of text.
5. `roles` decides what each column is for (id, label, link, feature, ...). It compares the options with the
   header through `column_names`.
6. `type_inference` picks one of the `column_types` for each column of features or times, `free_text` tells text
   from categories, and `list_columns` tells tags from vectors. `time_checks` and `label_checks` refuse times and
   labels that would be misread. `cells` parses a single number, date or label.
7. `table` converts each chunk into an `Event`, through `feature_columns`, `links` and, for rows in the form of a
   request, `api_nodes`. `label_schedule` holds each label back until its time.

A file is read at least twice, and only one chunk is in memory at a time. The first pass, `Table.check`, runs
stages 4 to 6 over every row, so a bad row is reported before anything is sent. The second pass parses the file
again and builds the events.

Five more modules stand beside the pipeline. `edge_file` reads a separate file of edges, and `label_file` reads
only a table's labels. `prediction_sheet` recognises the output of `ocgl predict`. `to_dataset` collects a whole
table in memory, for a replay. `likely_mistakes` words the warnings about a checked table.

DuckDB reads Parquet, but not the text formats. Its readers can't give each row its line in the file, and they
need a downloaded extension for encodings such as cp1252. Its CSV sniffer also guesses silently where this package
must stop and name the cell: at a row that is too long, an unclosed quote, or a date such as 01/02/2024.
"""
