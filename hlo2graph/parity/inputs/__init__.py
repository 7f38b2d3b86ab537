"""Makes the inputs on which a model is compared with XLA."""
