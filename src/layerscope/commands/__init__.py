"""One module or folder for each command. They join the other packages, and do no arithmetic."""
