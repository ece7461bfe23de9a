"""The medication models that CSRec's paper compares with."""
