"""Small servers of our own, for systems that have no package to test against."""
