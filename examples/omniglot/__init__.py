"""One-shot classification of Omniglot characters, after Santoro et al. (2016)."""
