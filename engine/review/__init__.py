"""What people review: missing facts, doubtful ones, probabilities, and the page that shows them."""
