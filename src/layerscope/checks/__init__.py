"""Each check is one file, listed in `registry.py`. It reaches the model through a `Trial`."""
