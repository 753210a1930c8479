"""The ways through a model. `select` picks one."""
