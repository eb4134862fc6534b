from layerscope.readers.protocol import NothingToExplain, Question, Rival

__all__ = ["NothingToExplain", "Question", "Rival"]
