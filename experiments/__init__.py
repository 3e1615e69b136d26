"""The commands: each parses flags, calls the library and prints."""
