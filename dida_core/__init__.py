"""DiDA: Disentangled Synthesis for Domain Adaptation (Cao et al., 2018).

The method is in `networks`, `losses` and `method`. Importing the package itself loads nothing heavy.
"""
