"""Helpers, fixtures and stand-ins that several test modules share."""
