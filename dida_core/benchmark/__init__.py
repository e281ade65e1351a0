"""`make benchmark` and `make gpu-check`. Each measurement runs in a process of its own."""

SCORE_EVERY = 250  # steps of a race, for every contender
