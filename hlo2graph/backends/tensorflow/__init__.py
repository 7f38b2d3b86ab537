"""Writes the graph with TensorFlow's ops, as a GraphDef or a SavedModel."""
