"""A trained model as one file that other runtimes can run."""
