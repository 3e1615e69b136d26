"""From a mask to the size of each defect in it."""
