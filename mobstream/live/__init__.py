"""What is computed from each journal record as it comes, without waiting for its window."""
