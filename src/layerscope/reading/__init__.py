"""Files and records to examples."""
