"""Slot filling: tagging each word of a request, with and without recurrence."""
