"""What is measured of a model. A method works on any backbone."""
