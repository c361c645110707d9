"""The plate diagram: its structure, its layout, and its two forms, a figure and DOT."""
