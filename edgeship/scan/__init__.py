"""The pipeline: strips of rows in, ships out."""
