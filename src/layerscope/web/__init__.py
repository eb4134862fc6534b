"""The server of the live page, which lets a browser use an `Explainer`."""
