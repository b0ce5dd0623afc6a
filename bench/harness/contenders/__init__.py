"""The implementations under test, one to a file."""
