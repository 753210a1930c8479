"""The memories. A new kind needs its module here, in `reference` and in each back end."""
