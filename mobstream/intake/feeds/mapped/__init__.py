"""Any other JSON, CSV or Parquet, read by a field mapping in the config."""
