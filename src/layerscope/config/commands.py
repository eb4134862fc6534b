"""What each command takes."""

DEFAULT_MODEL = "distilbert/distilbert-base-cased-distilled-squad"
DEFAULT_BASE_MODEL = "google-bert/bert-base-uncased"
DEFAULT_RUN = "run"
DEFAULT_COMPARISON = "comparison"
DEFAULT_PRUNING = "pruning"
DEFAULT_PAIRS = 60
DEFAULT_PORT = 8742
