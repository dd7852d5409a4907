"""The Share and Export menus."""
