"""What a value means, however it is written. Fusions match these, and list no bracketings."""
