"""The jobs, one family to a file, at the sizes of the models that `sizes` names."""
