"""From a saved model and photos or video to masks and measurements."""
