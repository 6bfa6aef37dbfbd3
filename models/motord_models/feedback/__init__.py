"""What a diagnosis changes for the next: the baseline, the accepted levels and the windows."""
