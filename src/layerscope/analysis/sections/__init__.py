"""One file for each analysis. `report/contents.py` lists them."""
