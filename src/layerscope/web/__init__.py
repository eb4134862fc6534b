"""The live page: one more face on `Explainer`."""
