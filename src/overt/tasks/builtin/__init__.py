"""The benchmarks that come with Overt: one file or one folder for each."""
