"""What tests, tools and benchmarks share. It imports none of them but `sample_media`."""
