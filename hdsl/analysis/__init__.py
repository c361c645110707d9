"""Questions put to a posterior, answered as data."""
