"""The method of `scaler tune`, apart from whatever takes the samples."""
