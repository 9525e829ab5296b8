"""The training loop, how it is compiled, and the run folder that it fills."""
