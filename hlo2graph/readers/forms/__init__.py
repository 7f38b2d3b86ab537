"""A reader for each form of source, and what those readers share."""
