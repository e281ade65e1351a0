"""Methods that the paper compares with, where they need more than a domain loss."""
