"""Our own computation of post-norm encoders with absolute positions, and its shortcuts."""
