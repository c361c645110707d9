"""Answers as text, CSV, JSON, figures and pages."""
