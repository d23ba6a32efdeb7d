"""What a failed sample is told before its next try, without any hidden test."""
