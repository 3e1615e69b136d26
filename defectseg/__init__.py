"""Structural defect segmentation."""
