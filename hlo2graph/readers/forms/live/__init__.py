"""Programs that are still in their framework, one file for each."""
