"""Weighs the detectors' findings against each other, with the CNN as the judge of causes."""
