from layerscope.readers.backbone import running
from layerscope.readers.span.reader import Forward
from layerscope.readers.span.reader import SpanReader as Engine

__all__ = ["Engine", "Forward", "running"]
