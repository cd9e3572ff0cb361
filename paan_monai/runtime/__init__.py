"""Running a trained model: the Segmenter and its back ends."""
