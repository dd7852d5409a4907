"""What the page shows and the rules that change it. Nothing here uses a widget."""
