"""The grammar of the .hm language, as package data."""
