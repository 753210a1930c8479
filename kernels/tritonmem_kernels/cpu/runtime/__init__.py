"""Compiling and launching. Nothing here knows about memories."""
