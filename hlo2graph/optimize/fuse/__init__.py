"""Rules that recover a layer from the ops that it was taken apart into."""
