"""The diagnosis models that SHGT's paper compares with."""
