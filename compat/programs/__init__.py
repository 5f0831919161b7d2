"""Runs a release's own programs against today's code. Each runner yields a description of every failure."""
