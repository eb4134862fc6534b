from layerscope.methods.trace import Partnered, Tracer

__all__ = ["Partnered", "Tracer"]
