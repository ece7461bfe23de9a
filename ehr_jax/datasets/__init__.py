"""The open datasets, and how to fetch them."""
