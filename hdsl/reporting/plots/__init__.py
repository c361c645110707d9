"""Figures of a fit. Importing this package imports Matplotlib."""
