"""Backends: each legalises the graph for its target, then writes it and runs what it wrote.

`formats` lists them, without importing any. A backend gives a `Target` and a `Runner`.
"""
