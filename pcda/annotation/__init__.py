"""Selection of scans for annotation, and the HTML page on which they are labeled."""
