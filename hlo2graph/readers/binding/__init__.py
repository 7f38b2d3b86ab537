"""What the user says about a module's inputs and outputs: weights, sizes and names."""
