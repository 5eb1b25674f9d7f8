"""Settings, file discovery, and turning files and notebooks into Python text."""
