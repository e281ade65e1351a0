"""`make benchmark` and `make gpu-check`. Each measurement runs in a process of its own."""
