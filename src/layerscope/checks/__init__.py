"""One file for each check. `settings.CHECKS` lists them. They reach the model through a `Trial`."""
