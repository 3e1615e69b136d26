"""One reader for each way of laying out photos and labels. `detect.list_data` picks among them."""
