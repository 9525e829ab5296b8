"""Many runs: starting them on Ray, and comparing their results. The process that does either imports no TensorFlow."""
