"""The plate diagram: its structure, and its two forms, a figure and DOT."""
