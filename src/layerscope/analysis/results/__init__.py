"""The typed values that analyses give, and that the page, terminal, figures and frames render."""
