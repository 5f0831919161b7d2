"""Checks that what was written against a release works today. README.md in this folder says how."""
