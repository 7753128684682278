"""Files, archives, downloads and tables."""
