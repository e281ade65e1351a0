"""What notebooks share to show results. Nothing here imports torch."""
