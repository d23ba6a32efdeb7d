"""Statistics, comparisons and reports. Everything here is a pure function of records."""
