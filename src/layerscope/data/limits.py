"""Limits on input, each far above real use."""

# SQuAD's training set is 30 MB, or 85 MB with the passage repeated on every row.
MAX_FILE_BYTES = 2 * 2**30
# DuoRC's longest plots have tens of thousands of characters.
MAX_PASSAGE_CHARACTERS = 1_000_000
# A sheet's header is looked for this far down.
ROWS_ABOVE_HEADER = 50
# SQuAD's JSON nests 9 levels deep.
MAX_NESTING = 64
