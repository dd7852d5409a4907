"""Results as text, HTML and plotly figures. Nothing here imports ipywidgets."""
