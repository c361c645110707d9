"""The built-in backends. Each is found through the entry-point group `hdsl.backends`."""
