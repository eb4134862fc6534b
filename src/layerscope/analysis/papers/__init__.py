"""The analyses and claims of the two papers that layerscope repeats, for span readers."""
