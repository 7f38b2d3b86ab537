"""The folder that `capture --values` puts on the PYTHONPATH of the program that it runs."""
