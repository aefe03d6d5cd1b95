"""The ways of choosing rows that `export` and the API share: by place, and the newest."""
