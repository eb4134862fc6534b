"""From files and records to examples, words and sentences."""
