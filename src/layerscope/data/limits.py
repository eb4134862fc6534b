"""Limits on input, each far above real use."""

# SQuAD's training set is 30 MB, or 85 MB with the passage repeated on every row.
MAX_FILE_BYTES = 2 * 2**30
# DuoRC's longest plots have tens of thousands.
MAX_PASSAGE_CHARACTERS = 1_000_000
# How far down a sheet its header is looked for.
ROWS_ABOVE_HEADER = 50
# SQuAD nests 9 deep.
MAX_NESTING = 64
