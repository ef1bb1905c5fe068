"""Datasets that come as many files of many samples: WebDataset tars, and Parquet."""
