"""Jobs: submission, the model worker, and what is told about them."""
